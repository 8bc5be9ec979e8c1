package shop;

import static jakarta.persistence.LockModeType.PESSIMISTIC_WRITE;

import jakarta.persistence.*;
import java.util.Optional;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.context.ApplicationEventPublisher;
import org.springframework.dao.DataIntegrityViolationException;
import org.springframework.dao.OptimisticLockingFailureException;
import org.springframework.data.jpa.repository.*;
import org.springframework.data.jpa.repository.Query;
import org.springframework.retry.annotation.*;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Propagation;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.event.TransactionalEventListener;

/** The shop's services, changed as the texts of `locklab fix` say, and in the ways that they warn of. */
@Service
class Advised {
    @PersistenceContext EntityManager entities;
    @Autowired WalletRows wallets;
    @Autowired CouponRows coupons;
    @Autowired CourseRows courses;
    @Autowired ApplicationEventPublisher events;

    @Transactional
    public void withdrawLocked(long amount) {
        take(wallets.findLocked(1), amount);
    }

    @Transactional
    public void withdrawLockedAfterALoad(long amount, Runnable meanwhile, boolean refreshes) {
        Wallet loaded = wallets.findById(1L).orElseThrow();
        meanwhile.run();
        if (refreshes) {
            entities.refresh(loaded, PESSIMISTIC_WRITE);
        }
        take(refreshes ? loaded : wallets.findLocked(1), amount);
    }

    private static void take(Wallet wallet, long amount) {
        if (wallet.balance < amount) {
            throw new Refused();
        }
        wallet.balance -= amount;
    }

    @Transactional
    public void withdrawGuarded(long amount, boolean changesAnotherField) {
        Wallet wallet = wallets.findById(1L).orElseThrow();
        if (wallet.balance < amount || wallets.take(1, amount) == 0) {
            throw new Refused();
        }
        if (changesAnotherField) {
            wallet.owner = "another";
        }
    }

    @Transactional(rollbackFor = Exception.class)
    public void failWithRollbackFor() throws Exception {
        wallets.take(1, 100);
        throw new Exception();
    }

    @Transactional
    public void failChecked() throws Exception {
        wallets.take(1, 100);
        throw new Exception();
    }

    @Transactional
    public void enrolLockingTheCourse(String student) {
        enrol(courses.findLocked(3).seats, courses.taken(3), student);
    }

    @Transactional
    public void enrolLockingTheRange(String student) {
        enrol(courses.findById(3L).orElseThrow().seats, courses.takenLocked(3), student);
    }

    private void enrol(long seats, long taken, String student) {
        if (taken >= seats) {
            throw new Refused();
        }
        Enrolment enrolment = new Enrolment();
        enrolment.courseId = 3;
        enrolment.student = student;
        entities.persist(enrolment);
    }

    @Transactional
    public void takeASeat() {
        Course course = courses.findById(3L).orElseThrow();
        course.seats -= 1;
    }

    @Transactional
    public void open(long id, String owner) {
        if (wallets.existsById(id)) {
            throw new Refused();
        }
        entities.persist(wallet(id, owner));
        wallets.flush();
    }

    @Transactional
    public void openBySaving(long id, String owner) {
        wallets.saveAndFlush(wallet(id, owner));
    }

    @Transactional
    public void openCatchingInside(long id) {
        try {
            entities.persist(wallet(id, "late"));
            wallets.flush();
        } catch (DataIntegrityViolationException duplicate) {
            return;
        }
    }

    private static Wallet wallet(long id, String owner) {
        Wallet wallet = new Wallet();
        wallet.id = id;
        wallet.owner = owner;
        return wallet;
    }

    @Transactional
    public void countByUpsert(long id) {
        coupons.count(id);
    }

    @Transactional
    public void claimAWallet(String owner, boolean skipsLocked) {
        Optional<Long> next = skipsLocked ? wallets.nextSkippingLocked() : wallets.next();
        wallets.assign(next.orElseThrow(Refused::new), owner);
    }

    @Transactional
    public void announce(Object event) {
        events.publishEvent(event);
    }

    @TransactionalEventListener
    public void openInTheEndedTransaction(Long id) {
        wallets.save(wallet(id, "listener"));
    }

    @TransactionalEventListener
    @Transactional(propagation = Propagation.REQUIRES_NEW)
    public void openInANewTransaction(Integer id) {
        wallets.save(wallet(id, "listener"));
    }
}

/** What must stand outside the transaction. */
@Service
@EnableRetry
class Facade {
    @Autowired Advised advised;

    public void open(long id, String owner) {
        try {
            advised.open(id, owner);
        } catch (DataIntegrityViolationException duplicate) {
            throw new Refused();
        }
    }

    @Retryable(
            retryFor = OptimisticLockingFailureException.class,
            maxAttempts = 10,
            backoff = @Backoff(delay = 10, maxDelay = 50))
    public void takeASeat() {
        advised.takeASeat();
    }
}

interface WalletRows extends JpaRepository<Wallet, Long> {
    @Lock(PESSIMISTIC_WRITE)
    @Query("select w from Wallet w where w.id = :id")
    Wallet findLocked(long id);

    @Modifying
    @Query("update Wallet w set w.balance = w.balance - :amount where w.id = :id and w.balance >= :amount")
    int take(long id, long amount);

    @Query(value = "select id from wallet where owner = '' order by id limit 1", nativeQuery = true)
    Optional<Long> next();

    @Query(value = "select id from wallet where owner = '' order by id limit 1 for update skip locked", nativeQuery = true)
    Optional<Long> nextSkippingLocked();

    @Modifying
    @Query("update Wallet w set w.owner = :owner where w.id = :id")
    void assign(long id, String owner);
}

interface CouponRows extends JpaRepository<Coupon, Long> {
    @Modifying
    @Query(value = "insert into coupon values (:id, 1, 0) on duplicate key update issued = issued + 1", nativeQuery = true)
    void count(long id);
}

interface CourseRows extends JpaRepository<Course, Long> {
    @Lock(PESSIMISTIC_WRITE)
    @Query("select c from Course c where c.id = :id")
    Course findLocked(long id);

    @Query("select count(e) from Enrolment e where e.courseId = :id")
    long taken(long id);

    @Query(value = "select count(*) from enrolment where course_id = :id for update", nativeQuery = true)
    long takenLocked(long id);
}
