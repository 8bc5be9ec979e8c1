package shop;

import static org.junit.jupiter.api.Assertions.*;

import java.net.URI;
import java.util.concurrent.CompletableFuture;
import javax.sql.DataSource;
import org.junit.jupiter.api.*;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.core.io.FileSystemResource;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.init.ResourceDatabasePopulator;
import org.springframework.test.context.*;
import org.springframework.transaction.UnexpectedRollbackException;

/** Each test is named after a technique in `src/advice/fix/advice.toml`, and follows its text for Spring. */
@SpringBootTest
@ActiveProfiles("race")
class AdviceTest {
    @Autowired Wallets wallets;
    @Autowired Coupons coupons;
    @Autowired Courses courses;
    @Autowired Advised advised;
    @Autowired Facade facade;
    @Autowired DataSource source;
    @Autowired JdbcTemplate sql;

    @DynamicPropertySource
    static void server(DynamicPropertyRegistry properties) {
        URI mysql = URI.create(System.getenv("LOCKLAB_MYSQL"));
        properties.add("spring.datasource.url", () -> "jdbc:mysql://%s:%d/shop?createDatabaseIfNotExist=true"
                .formatted(mysql.getHost(), mysql.getPort()));
        properties.add("spring.datasource.username", () -> mysql.getUserInfo().split(":")[0]);
        properties.add("spring.datasource.password", () -> mysql.getUserInfo().split(":")[1]);
    }

    @BeforeEach
    void reset() {
        new ResourceDatabasePopulator(new FileSystemResource("tables.sql")).execute(source);
    }

    private long number(String query) {
        return sql.queryForObject(query, Long.class);
    }

    private long balance() {
        return number("SELECT balance FROM wallet WHERE id = 1");
    }

    @Test
    void lockingRead() {
        assertEquals(3, Race.forced("update", n -> wallets.withdraw(1, 400)));
        reset();
        assertEquals(2, Race.invited("update", n -> advised.withdrawLocked(400)));
        assertEquals(200, balance());
    }

    @Test
    void lockingReadMustBeTheFirstLoadOrARefresh() {
        Runnable other = () -> CompletableFuture.runAsync(() -> advised.withdrawLocked(100)).join();
        advised.withdrawLockedAfterALoad(100, other, false);
        assertEquals(900, balance());
        reset();
        advised.withdrawLockedAfterALoad(100, other, true);
        assertEquals(800, balance());
    }

    @Test
    void lockingReadOfTheParentOrTheRange() {
        Runnable oneSeatLeft = () -> {
            reset();
            sql.update("UPDATE course SET seats = 2");
            courses.enrol(3, "first");
        };
        oneSeatLeft.run();
        assertEquals(3, Race.forced("insert", n -> courses.enrol(3, "s" + n)));
        oneSeatLeft.run();
        assertEquals(1, Race.invited("insert", n -> advised.enrolLockingTheCourse("s" + n)));
        oneSeatLeft.run();
        assertEquals(1, Race.invited("insert", n -> advised.enrolLockingTheRange("s" + n)));
    }

    @Test
    void guardedWrite() {
        assertEquals(2, Race.forced("update", n -> advised.withdrawGuarded(400, false)));
        assertEquals(200, balance());
        reset();
        advised.withdrawGuarded(400, true);
        assertEquals(1000, balance());
    }

    @Test
    void lockAround() {
        sql.update("UPDATE coupon SET quota = 1");
        assertEquals(3, Race.forced("update", n -> coupons.claimLockingInside(7, n)));
        reset();
        sql.update("UPDATE coupon SET quota = 1");
        assertEquals(1, Race.invited("update", n -> coupons.claimLockingOutside(7, n)));
    }

    @Test
    void duplicate() {
        assertEquals(1, Race.forced("insert", n -> facade.open(9, "owner" + n)));
        advised.openBySaving(1, "late");
        assertEquals(0, balance());
        assertThrows(UnexpectedRollbackException.class, () -> advised.openCatchingInside(2));
    }

    @Test
    void upsert() {
        assertEquals(3, Race.forced("insert", n -> advised.countByUpsert(8)));
        assertEquals(3, number("SELECT issued FROM coupon WHERE id = 8"));
    }

    @Test
    void version() {
        assertThrows(RuntimeException.class, () -> Race.forced("update", n -> advised.takeASeat()));
        reset();
        assertEquals(3, Race.forced("update", n -> facade.takeASeat()));
        assertEquals(2, number("SELECT seats FROM course"));
    }

    @Test
    void skipLocked() {
        String free = "REPLACE INTO wallet VALUES (1, '', 0), (2, '', 0), (3, '', 0)";
        String taken = "SELECT COUNT(*) FROM wallet WHERE owner <> ''";
        sql.update(free);
        assertEquals(3, Race.forced("update", n -> advised.claimAWallet("w" + n, false)));
        assertEquals(1, number(taken));
        sql.update(free);
        assertEquals(3, Race.forced("update", n -> advised.claimAWallet("w" + n, true)));
        assertEquals(3, number(taken));
    }

    @Test
    void rethrow() {
        assertThrows(Exception.class, advised::failWithRollbackFor);
        assertEquals(1000, balance());
        assertThrows(Exception.class, advised::failChecked);
        assertEquals(900, balance());
    }

    @Test
    void afterCommit() {
        advised.announce(8L);
        advised.announce(9);
        assertEquals(9, number("SELECT SUM(id) FROM wallet WHERE owner = 'listener'"));
    }
}
