package recorder;

import com.fasterxml.jackson.databind.JsonNode;
import jakarta.persistence.EntityManager;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.Consumer;
import java.util.regex.Pattern;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.orm.jpa.EntityManagerHolder;
import org.springframework.transaction.TransactionManager;
import org.springframework.transaction.annotation.Isolation;
import org.springframework.transaction.annotation.Propagation;
import org.springframework.transaction.interceptor.MatchAlwaysTransactionAttributeSource;
import org.springframework.transaction.interceptor.NoRollbackRuleAttribute;
import org.springframework.transaction.interceptor.RollbackRuleAttribute;
import org.springframework.transaction.interceptor.RuleBasedTransactionAttribute;
import org.springframework.transaction.interceptor.TransactionInterceptor;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/**
 * Follows a request's steps as Java code would. From `begin` to `commit` is a method behind
 * Spring's own proxy, and from `lock` to `unlock` is a try with a finally.
 */
final class Request {
  /** The service method. */
  public interface Method {
    void call() throws Exception;
  }

  private static final Pattern VARIABLE = Pattern.compile(":([a-z]+)");

  private final Run run;
  private final App app;
  private final Consumer<String> saw;
  private final Map<String, Object> variables = new HashMap<>();

  /** The locks that no `unlock` follows in their own list of steps. */
  private final Map<String, Locks.Unlock> loose = new HashMap<>();

  /** What `afterCompletion` was last told. */
  private String status = "";

  Request(Run run, App app, Consumer<String> saw) {
    this.run = run;
    this.app = app;
    this.saw = saw;
  }

  static long millis(String duration) {
    long number = Long.parseLong(duration.replaceAll("m?s$", ""));
    return duration.endsWith("ms") ? number : 1000 * number;
  }

  /** With `open-in-view`, it binds a session to the thread as Spring's interceptor does. */
  void serve(JsonNode steps) throws Exception {
    if (!run.setting("open-in-view").asBoolean()) {
      run(steps);
      return;
    }
    try (EntityManager session = app.sessions.createEntityManager()) {
      TransactionSynchronizationManager.bindResource(
          app.sessions, new EntityManagerHolder(session));
      run(steps);
    } finally {
      TransactionSynchronizationManager.unbindResource(app.sessions);
    }
  }

  private void run(JsonNode steps) throws Exception {
    // The only condition is FALSE, by which a flow says that it never unlocks.
    run(steps.valueStream().filter(step -> !step.has("if")).toList());
  }

  private void run(List<JsonNode> steps) throws Exception {
    for (int at = 0; at < steps.size(); at++) {
      JsonNode step = steps.get(at);
      int end = endOfPair(steps, at);
      if (end < 0) {
        act(step);
        continue;
      }
      List<JsonNode> inner = steps.subList(at + 1, end);
      if (step.has("begin")) {
        transactional(step, () -> run(inner)).call();
      } else if (step.get("lock").asText().equals("monitor")) {
        synchronized (app) {
          saw.accept("takes " + step.get("key").asText());
          run(inner);
        }
      } else {
        Locks.Unlock unlock = lock(step);
        try {
          run(inner);
        } finally {
          unlock.run();
        }
      }
      at = end;
    }
  }

  /** Where the `commit` of a `begin` is, or the `unlock` of a `lock`; else -1. */
  private static int endOfPair(List<JsonNode> steps, int start) {
    JsonNode first = steps.get(start);
    if (!first.has("begin") && !first.has("lock")) {
      return -1;
    }
    int depth = 0;
    for (int at = start; at < steps.size(); at++) {
      JsonNode step = steps.get(at);
      if (first.has("begin") ? step.has("begin") : first.get("key").equals(step.get("key"))) {
        depth++;
      } else if (first.has("begin")
          ? step.has("commit")
          : first.get("key").equals(step.get("unlock"))) {
        depth--;
      }
      if (depth == 0) {
        return at;
      }
    }
    return -1;
  }

  private Locks.Unlock lock(JsonNode step) throws Exception {
    Locks.Unlock unlock = app.locks.tryLock(step);
    if (unlock == null) {
      throw new Errors.Unchecked("lock-not-acquired");
    }
    for (String key : step.get("key").asText().split(",")) {
      saw.accept("takes " + key);
    }
    return unlock;
  }

  private void act(JsonNode step) throws Exception {
    String kind = step.fieldNames().next();
    JsonNode value = step.get(kind);
    switch (kind) {
      case "sql" -> sql(value.asText(), step);
      case "flush" -> app.entities.flush();
      case "redis" -> redis(value);
      case "lock" -> loose.put(step.get("key").asText(), lock(step));
      case "unlock" -> loose.remove(value.asText()).run();
      case "work" -> {
        Thread.sleep(millis(value.asText()));
        app.awaitResume();
      }
      case "throw" ->
          throw step.path("checked").asBoolean()
              ? new Errors.Checked(value.asText())
              : new Errors.Unchecked(value.asText());
      case "try" -> attempt(step);
      case "retry" -> retry(value.asInt(), step.get("do"));
      case "after_commit", "after_completion" -> register(kind.equals("after_commit"), value);
      default -> throw new UnsupportedOperationException("no such step: " + step);
    }
  }

  private void sql(String text, JsonNode step) {
    if (app.entities != null) {
      Jpa.run(app.entities, text, step);
      return;
    }
    String sql = VARIABLE.matcher(text).replaceAll(name -> variables.get(name.group(1)).toString());
    if (sql.startsWith("SELECT")) {
      app.jdbc.queryForList(sql).stream().findFirst().ifPresent(variables::putAll);
    } else {
      app.jdbc.update(sql);
    }
  }

  private void redis(JsonNode command) {
    List<String> words = new ArrayList<>(command.valueStream().map(JsonNode::asText).toList());
    switch (words.get(0)) {
      case "MULTI" -> app.lettuce.sync().multi();
      case "EXEC" -> app.lettuce.sync().exec();
      default -> {
        words.set(1, run.key(words.get(1).replace("{status}", status)));
        App.call(app.lettuce, words);
      }
    }
  }

  private void attempt(JsonNode step) throws Exception {
    try {
      run(step.get("try"));
    } catch (Exception e) {
      JsonNode handler = step.path("catch").get("any");
      if (handler == null) {
        throw e;
      }
      saw.accept("catches " + Errors.kind(e));
      run(handler);
    } finally {
      run(step.path("finally"));
    }
  }

  private void retry(int tries, JsonNode steps) throws Exception {
    for (int left = tries - 1; left > 0; left--) {
      try {
        run(steps);
        return;
      } catch (RuntimeException e) {
        saw.accept("catches " + Errors.kind(e));
      }
    }
    run(steps);
  }

  private void register(boolean onlyAfterCommit, JsonNode steps) {
    TransactionSynchronizationManager.registerSynchronization(
        new TransactionSynchronization() {
          @Override
          public void afterCommit() {
            if (onlyAfterCommit) {
              runUnchecked(steps);
            }
          }

          @Override
          public void afterCompletion(int status) {
            if (!onlyAfterCommit) {
              Request.this.status = List.of("committed", "rolled-back", "unknown").get(status);
              runUnchecked(steps);
            }
          }
        });
  }

  private void runUnchecked(JsonNode steps) {
    try {
      run(steps);
    } catch (Exception e) {
      throw new IllegalStateException(e);
    }
  }

  private Method transactional(JsonNode step, Method body) {
    var attribute = new RuleBasedTransactionAttribute();
    attribute.setPropagationBehavior(
        Propagation.valueOf(constant(step.get("begin").asText())).value());
    attribute.setIsolationLevel(
        Isolation.valueOf(constant(step.path("isolation").asText("default"))).value());
    attribute.setReadOnly(step.path("read_only").asBoolean());
    if (step.has("timeout")) {
      attribute.setTimeout((int) (millis(step.get("timeout").asText()) / 1000));
    }
    for (JsonNode kind : step.path("rollback_for")) {
      attribute.getRollbackRules().add(new RollbackRuleAttribute(Errors.classOf(kind.asText())));
    }
    for (JsonNode kind : step.path("no_rollback_for")) {
      attribute.getRollbackRules().add(new NoRollbackRuleAttribute(Errors.classOf(kind.asText())));
    }
    var source = new MatchAlwaysTransactionAttributeSource();
    source.setTransactionAttribute(attribute);
    MethodInterceptor advice =
        new TransactionInterceptor((TransactionManager) app.transactions, source);
    ProxyFactory proxy = new ProxyFactory(Method.class, advice);
    proxy.setTarget(body);
    return (Method) proxy.getProxy();
  }

  private static String constant(String name) {
    return name.toUpperCase(Locale.ROOT).replace('-', '_');
  }
}
