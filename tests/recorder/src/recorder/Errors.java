package recorder;

import com.mysql.cj.jdbc.exceptions.MySQLTimeoutException;
import jakarta.persistence.OptimisticLockException;
import java.sql.SQLException;
import java.sql.SQLTransientConnectionException;
import java.util.ConcurrentModificationException;
import org.hibernate.StaleStateException;
import org.springframework.transaction.CannotCreateTransactionException;
import org.springframework.transaction.IllegalTransactionStateException;
import org.springframework.transaction.TransactionTimedOutException;
import org.springframework.transaction.UnexpectedRollbackException;

/** Sorts exceptions into the kinds that a flow knows. */
final class Errors {
  /** A flow's `throw`. Spring tells rules by class, so a case has one name of each sort. */
  static final class Unchecked extends RuntimeException {
    private static final long serialVersionUID = 1;

    Unchecked(String name) {
      super(name);
    }
  }

  static final class Checked extends Exception {
    private static final long serialVersionUID = 1;

    Checked(String name) {
      super(name);
    }
  }

  private Errors() {}

  static Class<?> classOf(String kind) {
    return switch (kind) {
      case "any" -> Throwable.class;
      case "interrupted" -> InterruptedException.class;
      case "checked" -> Checked.class;
      case "unchecked" -> Unchecked.class;
      default -> throw new IllegalArgumentException("no class stands for " + kind);
    };
  }

  static String kind(Throwable thrown) {
    for (Throwable e = thrown; e != null; e = e.getCause()) {
      String kind = ownKind(e);
      if (kind != null) {
        return kind;
      }
    }
    if (thrown instanceof CannotCreateTransactionException) {
      return "illegal-transaction-state";
    }
    thrown.printStackTrace();
    return thrown.getClass().getName();
  }

  private static String ownKind(Throwable e) {
    if (e instanceof Unchecked || e instanceof Checked) {
      return e.getMessage();
    } else if (e instanceof InterruptedException) {
      return "interrupted";
    } else if (e instanceof UnexpectedRollbackException) {
      return "unexpected-rollback";
    } else if (e instanceof IllegalTransactionStateException) {
      return "illegal-transaction-state";
    } else if (e instanceof TransactionTimedOutException || e instanceof MySQLTimeoutException) {
      return "transaction-timeout";
    } else if (e instanceof OptimisticLockException || e instanceof StaleStateException) {
      return "optimistic";
    } else if (e instanceof SQLTransientConnectionException) {
      return "pool-timeout";
    } else if (e instanceof IllegalMonitorStateException
        || e instanceof ConcurrentModificationException
        || e instanceof IllegalArgumentException && e.getMessage().startsWith("Permit with id")) {
      return "lock-not-held";
    } else if (e instanceof SQLException sql) {
      return switch (sql.getErrorCode()) {
        // HikariCP gives no state for a connection that it has closed.
        case 0 ->
            sql.getSQLState() == null || sql.getSQLState().startsWith("08") ? "no-reply" : "sql";
        case 1062 -> "duplicate-key";
        case 1213 -> "deadlock";
        default -> "sql";
      };
    } else if (e instanceof io.lettuce.core.RedisCommandExecutionException) {
      return "redis";
    } else if (e instanceof org.redisson.client.RedisTimeoutException
        || e instanceof io.lettuce.core.RedisCommandTimeoutException
        || e instanceof java.net.SocketException) {
      return "no-reply";
    }
    return null;
  }
}
