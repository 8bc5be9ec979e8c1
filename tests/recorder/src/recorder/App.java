package recorder;

import com.zaxxer.hikari.HikariConfig;
import com.zaxxer.hikari.HikariDataSource;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.codec.StringCodec;
import io.lettuce.core.output.ArrayOutput;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.CommandType;
import jakarta.persistence.EntityManager;
import jakarta.persistence.EntityManagerFactory;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.retry.RetryNTimes;
import org.redisson.Redisson;
import org.redisson.config.Config;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.orm.jpa.JpaTransactionManager;
import org.springframework.orm.jpa.LocalContainerEntityManagerFactoryBean;
import org.springframework.orm.jpa.SharedEntityManagerCreator;
import org.springframework.orm.jpa.persistenceunit.PersistenceManagedTypes;
import org.springframework.orm.jpa.vendor.HibernateJpaVendorAdapter;
import org.springframework.transaction.PlatformTransactionManager;

/** One application process: the clients that its case needs, each behind a proxy. */
final class App {
  final List<Proxy> proxies = new ArrayList<>();
  final Locks locks;
  Redisson redisson;
  StatefulRedisConnection<String, String> lettuce;
  LettuceConnectionFactory springRedis;
  CuratorFramework curator;
  JdbcTemplate jdbc;
  EntityManagerFactory sessions;
  EntityManager entities;
  PlatformTransactionManager transactions;

  private final Run run;
  private final Faults faults;
  private final List<String> sent = new CopyOnWriteArrayList<>();
  private final Deque<AutoCloseable> open = new ArrayDeque<>();
  private volatile long pausedUntil = System.nanoTime();

  App(Run run, int number) throws Exception {
    this.run = run;
    faults = new Faults(run, number);
    locks = new Locks(run, this);
    List<String> lockNames = run.script.findValuesAsText("lock");
    if (lockNames.stream().anyMatch(name -> name.startsWith("redisson"))) {
      startRedisson();
    }
    if (lockNames.contains("redis-lock-registry")) {
      startSpringRedis();
    }
    if (lockNames.contains("zookeeper")) {
      startCurator();
    }
    if (run.script.findValue("redis") != null) {
      startLettuce();
    }
    if (run.usesMysql()) {
      startMysql();
    }
  }

  private int proxy(int port, Wire wire) throws IOException {
    Proxy proxy = new Proxy(port, wire, faults, line -> sent.add(run.withoutPrefixes(line)));
    proxies.add(proxy);
    open.push(proxy);
    return proxy.port();
  }

  private int redisProxy() throws IOException {
    return proxy(run.servers.redis.getPort(), new RedisWire());
  }

  /** Every time-out and retry is the library's default. Only threads and connections are fewer. */
  private void startRedisson() throws IOException {
    Config config = new Config().setThreads(2).setNettyThreads(2).setUseScriptCache(false);
    config.setPassword(Servers.password(run.servers.redis));
    config
        .useSingleServer()
        .setAddress("redis://127.0.0.1:" + redisProxy())
        .setConnectionMinimumIdleSize(8);
    redisson = (Redisson) Redisson.create(config);
    open.push(() -> redisson.shutdown(0, 1, TimeUnit.SECONDS));
  }

  private void startLettuce() throws IOException {
    RedisURI uri = RedisURI.create(run.servers.redis);
    uri.setPort(redisProxy());
    lettuce = RedisClient.create(run.servers.lettuce, uri).connect();
    open.push(lettuce);
  }

  private void startSpringRedis() throws IOException {
    var server = new RedisStandaloneConfiguration("127.0.0.1", redisProxy());
    server.setPassword(Servers.password(run.servers.redis));
    var client = LettuceClientConfiguration.builder().clientResources(run.servers.lettuce).build();
    springRedis = new LettuceConnectionFactory(server, client);
    springRedis.setEagerInitialization(true);
    springRedis.afterPropertiesSet();
    open.push(springRedis::destroy);
  }

  private void startCurator() throws Exception {
    String address = "127.0.0.1:" + proxy(run.servers.zookeeperPort(), Wire.OPAQUE);
    curator =
        CuratorFrameworkFactory.builder()
            .connectString(address)
            .ensembleTracker(false)
            .sessionTimeoutMs(40_000)
            .retryPolicy(new RetryNTimes(3, 1000))
            .build();
    curator.start();
    curator.blockUntilConnected();
    open.push(curator);
  }

  private void startMysql() throws Exception {
    HikariConfig config = new HikariConfig();
    config.setJdbcUrl(
        run.servers.jdbcUrl(proxy(run.servers.mysql.getPort(), new MysqlWire()), run.id));
    config.setMaximumPoolSize(run.setting("pool").asInt(3));
    config.setConnectionTimeout(Request.millis(run.setting("pool-timeout").asText("30s")));
    HikariDataSource pool = new HikariDataSource(config);
    open.push(pool);
    while (pool.getHikariPoolMXBean().getIdleConnections() < config.getMaximumPoolSize()) {
      Thread.sleep(50);
    }
    jdbc = new JdbcTemplate(pool);
    transactions = new JdbcTransactionManager(pool);
    if (run.script.findValue("deferred") != null) {
      var factory = new LocalContainerEntityManagerFactoryBean();
      factory.setDataSource(pool);
      factory.setManagedTypes(
          PersistenceManagedTypes.of(Jpa.Item.class.getName(), Jpa.Log.class.getName()));
      factory.setJpaVendorAdapter(new HibernateJpaVendorAdapter());
      factory.setJpaPropertyMap(Map.of("jakarta.persistence.validation.mode", "none"));
      factory.afterPropertiesSet();
      open.push(factory::destroy);
      sessions = factory.getObject();
      transactions = new JpaTransactionManager(sessions);
      entities = SharedEntityManagerCreator.createSharedEntityManager(sessions);
    }
  }

  /** Runs any command, and returns the elements of its reply. */
  static List<String> call(StatefulRedisConnection<String, String> redis, List<String> words) {
    var args = new CommandArgs<>(StringCodec.UTF8).addValues(words.subList(1, words.size()));
    List<Object> reply =
        redis
            .sync()
            .dispatch(CommandType.valueOf(words.get(0)), new ArrayOutput<>(StringCodec.UTF8), args);
    return reply == null
        ? List.of()
        : reply.stream().filter(item -> item != null).map(String::valueOf).toList();
  }

  void startRecording() {
    sent.clear();
    faults.arm();
  }

  List<String> sent() {
    return sent;
  }

  /**
   * All cases share one JVM, which cannot be stopped. So this stops what would run in it:
   * Redisson's timer, the process's traffic, and its requests, which must be in a `work` step.
   */
  void pause(long millis) {
    pausedUntil = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(millis);
    proxies.forEach(proxy -> proxy.stall(millis));
    redisson.getServiceManager().newTimeout(timeout -> awaitResume(), 0, TimeUnit.SECONDS);
  }

  void awaitResume() throws InterruptedException {
    TimeUnit.NANOSECONDS.sleep(pausedUntil - System.nanoTime());
  }

  void close() throws Exception {
    for (AutoCloseable client : open) {
      client.close();
    }
  }
}
