package recorder;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.Lock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.redisson.api.RLock;
import org.redisson.api.RPermitExpirableSemaphore;
import org.redisson.api.RSemaphore;
import org.springframework.integration.redis.util.RedisLockRegistry;

/** The catalogue's locks, each used as docs/reference/models.md says. */
final class Locks {
  interface Unlock {
    void run() throws Exception;
  }

  private final Run run;
  private final App app;
  private final Map<String, InterProcessMutex> mutexes = new ConcurrentHashMap<>();
  private final Map<Long, RedisLockRegistry> registries = new ConcurrentHashMap<>();

  Locks(Run run, App app) {
    this.run = run;
    this.app = app;
  }

  /** Returns null if the wait ran out. */
  Unlock tryLock(JsonNode step) throws Exception {
    String name = step.get("lock").asText();
    String key = run.key(step.get("key").asText());
    long wait = Request.millis(step.get("wait").asText());
    // Redisson's sign for the watchdog.
    long lease = step.has("lease") ? Request.millis(step.get("lease").asText()) : -1;
    int permits = run.setting("permits").asInt(1);
    switch (name) {
      case "redisson-semaphore" -> {
        RSemaphore semaphore = app.redisson.getSemaphore(key);
        semaphore.trySetPermits(permits);
        return semaphore.tryAcquire(Duration.ofMillis(wait)) ? semaphore::release : null;
      }
      case "redisson-expirable-semaphore" -> {
        RPermitExpirableSemaphore semaphore = app.redisson.getPermitExpirableSemaphore(key);
        semaphore.trySetPermits(permits);
        String permit = semaphore.tryAcquire(wait, lease, MILLISECONDS);
        return permit == null ? null : () -> semaphore.release(permit);
      }
      case "redis-lock-registry" -> {
        Lock lock =
            registries.computeIfAbsent(lease, this::registry).obtain(step.get("key").asText());
        return lock.tryLock(wait, MILLISECONDS) ? lock::unlock : null;
      }
      case "zookeeper" -> {
        var mutex =
            mutexes.computeIfAbsent(key, path -> new InterProcessMutex(app.curator, "/" + path));
        return mutex.acquire(wait, MILLISECONDS) ? mutex::release : null;
      }
      case "named-lock-unpinned" -> {
        int won = app.jdbc.queryForObject("SELECT GET_LOCK(?, ?)", Integer.class, key, wait / 1000);
        return won == 1 ? () -> app.jdbc.queryForList("SELECT RELEASE_LOCK(?)", key) : null;
      }
      default -> {
        RLock lock = redissonLock(name, step.get("key").asText());
        return lock.tryLock(wait, lease, MILLISECONDS) ? () -> unlock(lock) : null;
      }
    }
  }

  private RedisLockRegistry registry(long lease) {
    return new RedisLockRegistry(app.springRedis, run.key("locks"), Duration.ofMillis(lease));
  }

  private RLock redissonLock(String name, String plainKey) {
    String key = run.key(plainKey);
    return switch (name) {
      case "redisson", "redisson-watchdog" -> app.redisson.getLock(key);
      case "redisson-spin" -> app.redisson.getSpinLock(key);
      case "redisson-fair" -> app.redisson.getFairLock(key);
      case "redisson-read" -> app.redisson.getReadWriteLock(key).readLock();
      case "redisson-write" -> app.redisson.getReadWriteLock(key).writeLock();
      case "redisson-multi" ->
          app.redisson.getMultiLock(
              Arrays.stream(plainKey.split(","))
                  .map(one -> redissonLock("redisson", one))
                  .toArray(RLock[]::new));
      default -> throw new IllegalArgumentException("no such lock: " + name);
    };
  }

  private void unlock(RLock lock) {
    if (run.setting("unlock").asText().equals("bare") || lock.isHeldByCurrentThread()) {
      lock.unlock();
    }
  }
}
