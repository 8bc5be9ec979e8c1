package shop;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.*;
import java.util.stream.IntStream;
import org.hibernate.resource.jdbc.spi.StatementInspector;

/** Runs requests on threads, and holds each before its write until all have got that far. */
public class Race implements StatementInspector {
    static final int THREADS = 3;

    private record Gate(String statement, CountDownLatch waiting, Duration patience) {}

    private static volatile Gate gate;

    interface Request {
        void send(int number) throws Exception;
    }

    /** For code that lets all of them through. Returns how many were served. */
    static long forced(String statement, Request request) {
        return run(new Gate(statement, new CountDownLatch(THREADS), Duration.ofMinutes(1)), request);
    }

    /** For code that makes them take turns, so that the first waits in vain. */
    static long invited(String statement, Request request) {
        return run(new Gate(statement, new CountDownLatch(THREADS), Duration.ofMillis(300)), request);
    }

    private static long run(Gate closed, Request request) {
        gate = closed;
        ExecutorService threads = Executors.newFixedThreadPool(THREADS);
        try {
            List<CompletableFuture<Boolean>> served = IntStream.rangeClosed(1, THREADS)
                    .mapToObj(number -> CompletableFuture.supplyAsync(() -> isServed(request, number), threads))
                    .toList();
            CompletableFuture.allOf(served.toArray(CompletableFuture[]::new)).join();
            return served.stream().filter(CompletableFuture::join).count();
        } finally {
            gate = null;
            threads.shutdown();
        }
    }

    /** Any error but a refusal fails the test. */
    private static boolean isServed(Request request, int number) {
        try {
            request.send(number);
            return true;
        } catch (Refused refused) {
            return false;
        } catch (Exception error) {
            throw new CompletionException(error);
        }
    }

    @Override
    public String inspect(String sql) {
        Gate closed = gate;
        if (closed != null && sql.toLowerCase().startsWith(closed.statement)) {
            closed.waiting.countDown();
            try {
                closed.waiting.await(closed.patience.toMillis(), TimeUnit.MILLISECONDS);
            } catch (InterruptedException stopped) {
                throw new IllegalStateException(stopped);
            }
        }
        return sql;
    }
}
