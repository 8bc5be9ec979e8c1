package recorder;

import com.fasterxml.jackson.databind.JsonNode;
import jakarta.persistence.Entity;
import jakarta.persistence.EntityManager;
import jakarta.persistence.Id;
import jakarta.persistence.LockModeType;
import jakarta.persistence.Version;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Does with entities what a flow's statement stands for. Hibernate writes the SQL. */
final class Jpa {
  private static final Pattern ID = Pattern.compile("(?:id = |VALUES \\()(\\d+)");
  private static final Pattern STOCK = Pattern.compile("stock = (\\d+)");

  @Entity(name = "item")
  static class Item {
    @Id int id;
    int stock;
    String note;
    @Version int version;
  }

  @Entity(name = "log")
  static class Log {
    @Id int id;
    String name;
  }

  private Jpa() {}

  static void run(EntityManager entities, String sql, JsonNode step) {
    int id = number(ID, sql);
    String verb = sql.split(" ")[0];
    boolean isItem = sql.contains(" item ");
    LockModeType lock =
        sql.endsWith("FOR UPDATE") ? LockModeType.PESSIMISTIC_WRITE : LockModeType.NONE;
    if (step.has("refresh")) {
      entities.refresh(entities.find(Item.class, id), lock);
    } else if (verb.equals("SELECT")) {
      String query = "FROM " + (isItem ? "item" : "log") + " WHERE id = " + id;
      entities.createQuery(query, Object.class).setLockMode(lock).getResultList();
    } else if (!step.has("deferred")) {
      entities.createQuery(sql).executeUpdate();
    } else if (verb.equals("UPDATE") && !isItem) {
      entities.find(Log.class, id).name = sql.split("'")[1];
    } else if (verb.equals("UPDATE")) {
      Item item = entities.find(Item.class, id);
      if (sql.contains("note = ")) {
        item.note = sql.split("'")[1];
      } else {
        item.stock = sql.contains(":stock - 1") ? item.stock - 1 : number(STOCK, sql);
      }
    } else if (verb.equals("DELETE")) {
      entities.remove(entities.find(Log.class, id));
    } else {
      Log log = new Log();
      log.id = id;
      log.name = sql.contains("'") ? sql.split("'")[1] : null;
      entities.persist(log);
    }
  }

  private static int number(Pattern pattern, String sql) {
    Matcher matcher = pattern.matcher(sql);
    if (!matcher.find()) {
      throw new IllegalArgumentException("no " + pattern + " in " + sql);
    }
    return Integer.parseInt(matcher.group(1));
  }
}
