package recorder;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;

/** One run of one case, with a database and a prefix for keys of its own. */
final class Run {
  final Servers servers;
  final JsonNode script;
  final String id = "case_" + UUID.randomUUID().toString().substring(0, 8);

  private final Map<Integer, App> apps = new TreeMap<>();
  private final Map<String, JsonNode> requests = new TreeMap<>();
  private final Map<String, Thread> threads = new ConcurrentHashMap<>();
  private long start;

  private Run(Servers servers, JsonNode script) {
    this.servers = servers;
    this.script = script;
    for (var entry : script.properties()) {
      if (entry.getKey().matches("[A-Z]")) {
        requests.put(entry.getKey(), entry.getValue());
      }
    }
  }

  static JsonNode of(Servers servers, JsonNode script) throws Exception {
    Run run = new Run(servers, script);
    try {
      run.setUp();
      return run.play();
    } finally {
      for (App app : run.apps.values()) {
        app.close();
      }
      servers.directMysql("").execute("DROP DATABASE IF EXISTS " + run.id);
    }
  }

  /** Cases share one Redis, one ZooKeeper and MySQL's named locks. */
  String key(String name) {
    return id + "_" + name;
  }

  String withoutPrefixes(String text) {
    return text.replace(key(""), "");
  }

  boolean usesMysql() {
    return script.findValue("sql") != null
        || script.findValue("begin") != null
        || script.findValuesAsText("lock").contains("named-lock-unpinned");
  }

  JsonNode setting(String name) {
    return script.path("settings").path(name);
  }

  private void setUp() throws Exception {
    if (usesMysql()) {
      servers.directMysql("").execute("CREATE DATABASE " + id);
      servers.directMysql(id).batchUpdate(servers.schema.toArray(String[]::new));
    }
    for (JsonNode request : requests.values()) {
      int number = request.path("app").asInt(1);
      if (!apps.containsKey(number)) {
        apps.put(number, new App(this, number));
      }
    }
  }

  private JsonNode play() throws Exception {
    ObjectNode recording = JsonNodeFactory.instance.objectNode();
    Map<String, ExecutorService> workers = new TreeMap<>();
    ExecutorService timers = Executors.newCachedThreadPool();
    List<Future<?>> pending = new ArrayList<>();
    apps.values().forEach(App::startRecording);
    start = System.nanoTime();
    requests.forEach(
        (name, request) -> {
          String thread = request.path("thread_of").asText(name);
          workers.computeIfAbsent(thread, unused -> Executors.newSingleThreadExecutor());
          ObjectNode seen = recording.putObject(name);
          pending.add(workers.get(thread).submit(at(request, () -> serve(name, request, seen))));
        });
    for (JsonNode fault : script.path("faults")) {
      if (fault.has("at")) {
        pending.add(timers.submit(at(fault, () -> strike(fault))));
      }
    }
    for (Future<?> one : pending) {
      one.get(3, TimeUnit.MINUTES);
    }
    // For what a library sends after its caller has returned.
    Thread.sleep(Math.round(1000 * script.path("linger").asDouble(0.3)));
    apps.forEach((number, app) -> app.sent().forEach(recording.withArray("app-" + number)::add));
    look(recording.putArray("left"));
    workers.values().forEach(ExecutorService::shutdown);
    timers.shutdown();
    return recording;
  }

  private Callable<Void> at(JsonNode timed, Callable<Void> action) {
    return () -> {
      TimeUnit.NANOSECONDS.sleep(
          start + (long) (1e9 * timed.path("at").asDouble()) - System.nanoTime());
      return action.call();
    };
  }

  private Void serve(String name, JsonNode request, ObjectNode seen) {
    threads.put(name, Thread.currentThread());
    ArrayNode saw = seen.putArray("saw");
    try {
      new Request(this, apps.get(request.path("app").asInt(1)), saw::add)
          .serve(request.get("steps"));
      saw.add("succeeds");
    } catch (Throwable e) {
      saw.add("fails: " + Errors.kind(e));
    }
    seen.put("ends", Math.round((System.nanoTime() - start) / 1e8) / 10.0);
    return null;
  }

  private Void strike(JsonNode fault) {
    App app = apps.get(fault.path("app").asInt(1));
    long millis = Math.round(1000 * fault.path("for").asDouble());
    switch (fault.get("does").asText()) {
      case "interrupt" -> threads.get(fault.get("request").asText()).interrupt();
      case "pause" -> app.pause(millis);
      case "partition" -> app.proxies.forEach(proxy -> proxy.stall(millis));
      case "cut" -> app.proxies.forEach(Proxy::cutAll);
      default -> throw new IllegalArgumentException("no such fault: " + fault);
    }
    return null;
  }

  private void look(ArrayNode left) {
    for (JsonNode command : script.path("look")) {
      List<String> words = new ArrayList<>(List.of(command.asText().split(" ")));
      words.set(1, key(words.get(1)));
      left.add(command.asText() + ": " + String.join(" ", App.call(servers.directRedis, words)));
    }
    if (usesMysql()) {
      String query =
          "SELECT CONCAT('item ', id, ': ', stock) FROM item UNION ALL SELECT CONCAT('log ', id) FROM log";
      servers.directMysql(id).queryForList(query, String.class).forEach(left::add);
    }
  }
}
