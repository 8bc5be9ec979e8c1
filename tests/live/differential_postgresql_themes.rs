//! The tables and the statements of which interleavings on PostgreSQL are made.

pub struct Theme {
    pub name: &'static str,
    pub tables: &'static [&'static str],
    /// What puts the tables back as each case finds them.
    pub rows: &'static [&'static str],
    pub levels: &'static str,
    pub moves: &'static [&'static str],
    /// What shows the tables at the end.
    pub reads: &'static [&'static str],
}

const ANY_LEVEL: &str = "«READ COMMITTED|READ COMMITTED|REPEATABLE READ|SERIALIZABLE»";
const ITEM: &[&str] = &["CREATE TABLE item (id int PRIMARY KEY, n int NOT NULL CHECK (n < 9))"];
const ITEMS: &[&str] = &[
    "TRUNCATE item",
    "INSERT INTO item VALUES (1, 1), (2, 2), (3, 1)",
];
const ALL_ITEMS: &[&str] = &["SELECT * FROM item ORDER BY id"];

#[rustfmt::skip]
pub const THEMES: &[Theme] = &[
    Theme {
        name: "row locks", tables: ITEM, rows: ITEMS, reads: ALL_ITEMS,
        levels: "«READ COMMITTED|READ COMMITTED|REPEATABLE READ»",
        moves: &[
            "SELECT * FROM item WHERE id = «1|1|2» FOR «UPDATE|NO KEY UPDATE|SHARE|KEY SHARE»«||| NOWAIT| SKIP LOCKED»",
            "SELECT * FROM item WHERE id = «1|1|2» FOR «SHARE|KEY SHARE»",
            "SELECT * FROM item WHERE n «=|<=» # ORDER BY id«| DESC»«| LIMIT 1| LIMIT 2» FOR «UPDATE|SHARE|KEY SHARE»«|| SKIP LOCKED»",
            "UPDATE item SET n = n + 1 WHERE id = «1|1|2» RETURNING n",
            "UPDATE item SET id = «id|id + 4» WHERE id = «1|2»",
            "DELETE FROM item WHERE id = #",
            "INSERT INTO item VALUES (#, #)",
        ],
    },
    Theme {
        name: "re-checks", tables: ITEM, rows: ITEMS, reads: ALL_ITEMS, levels: "READ COMMITTED",
        moves: &[
            "UPDATE item SET n = «n + 1|n - 1|#|n * 3» WHERE «id = #|n = #|n < #|id = # AND n = 1|true»",
            "DELETE FROM item WHERE n = #",
            "INSERT INTO item SELECT #, count(*) FROM item WHERE n = #",
            "UPDATE item SET n = (SELECT max(n) FROM item) + 1 WHERE id = # RETURNING n",
            "UPDATE item SET n = n + 1 WHERE id «=|IN» (SELECT id FROM item WHERE n = «1|2» ORDER BY id LIMIT 1) RETURNING id",
            "WITH one AS (SELECT id FROM item WHERE n = 1 ORDER BY id LIMIT 1 FOR UPDATE«| SKIP LOCKED») UPDATE item SET n = 2 FROM one WHERE item.id = one.id RETURNING item.id",
            "UPDATE item a SET n = b.n + 1 FROM item b WHERE a.id = # AND b.id = a.n RETURNING a.n",
            "SELECT a.id, b.id FROM item a «|LEFT» JOIN item b ON b.id = a.n WHERE a.id = # FOR UPDATE OF a",
            "UPDATE item a SET n = n + 1 WHERE id = # AND «|NOT» EXISTS (SELECT 1 FROM item b WHERE b.id = a.n + 1)",
            "WITH gone AS (DELETE FROM item WHERE id = # RETURNING *) INSERT INTO item SELECT id + 4, n FROM gone",
            "SELECT sum(n) FROM item",
        ],
    },
    Theme {
        name: "unique keys", levels: ANY_LEVEL,
        tables: &[
            "CREATE TABLE tag (id int PRIMARY KEY, word int UNIQUE, n int NOT NULL)",
            "CREATE UNIQUE INDEX ON tag (n) WHERE n > 3",
        ],
        rows: &["TRUNCATE tag", "INSERT INTO tag VALUES (1, 1, 1), (2, 2, 1)"],
        reads: &["SELECT * FROM tag ORDER BY id"],
        moves: &[
            "INSERT INTO tag VALUES (#, «#|NULL», #)",
            "INSERT INTO tag VALUES (#, #, #), (#, #, 1) ON CONFLICT «|(id)|(word)» DO NOTHING",
            "INSERT INTO tag VALUES (#, #, 1) ON CONFLICT («id|word») DO UPDATE SET «n = tag.n + 1|word = excluded.word|n = 1 WHERE tag.n > 1» RETURNING n, xmax = 0",
            "UPDATE tag SET «word = #|n = #|id = #» WHERE id = #",
            "DELETE FROM tag WHERE «id|word» = #",
            "SELECT id FROM tag WHERE «id|word» = #«|| FOR KEY SHARE| FOR UPDATE»",
        ],
    },
    Theme {
        name: "foreign keys", levels: ANY_LEVEL,
        tables: &[
            "CREATE TABLE parent (id int PRIMARY KEY, n int NOT NULL)",
            "CREATE TABLE child (id int PRIMARY KEY, parent_id int REFERENCES parent DEFERRABLE, n int NOT NULL)",
            "CREATE TABLE ward (id int PRIMARY KEY, parent_id int REFERENCES parent ON DELETE CASCADE ON UPDATE SET NULL, n int NOT NULL)",
        ],
        rows: &[
            "TRUNCATE parent, child, ward",
            "INSERT INTO parent VALUES (1, 0), (2, 0), (3, 0)",
            "INSERT INTO child VALUES (1, 1, 0)",
            "INSERT INTO ward VALUES (1, 2, 0)",
        ],
        reads: &["SELECT * FROM parent ORDER BY id", "SELECT * FROM child ORDER BY id", "SELECT * FROM ward ORDER BY id"],
        moves: &[
            "INSERT INTO «child|ward» VALUES (#, #, 0)",
            "UPDATE «child|ward» SET «parent_id = #|n = n + 1» WHERE id = «1|1|2»",
            "DELETE FROM «parent|parent|child|ward» WHERE id = #",
            "UPDATE parent SET «n = n + 1|n = n + 1|id = #» WHERE id = #",
            "INSERT INTO parent VALUES (#, 0)",
            "SELECT n FROM parent WHERE id = # FOR «UPDATE|NO KEY UPDATE|SHARE»",
            "SET CONSTRAINTS ALL «DEFERRED|DEFERRED|IMMEDIATE»",
        ],
    },
    Theme {
        name: "deferred keys and exclusion", levels: "«READ COMMITTED|READ COMMITTED|REPEATABLE READ»",
        tables: &[
            "CREATE TABLE slot (id serial PRIMARY KEY, place int UNIQUE DEFERRABLE INITIALLY DEFERRED, n int)",
            "CREATE TABLE stay (id int PRIMARY KEY, days int4range, EXCLUDE USING gist (days WITH &&))",
        ],
        rows: &["TRUNCATE slot, stay RESTART IDENTITY", "INSERT INTO slot (place) VALUES (1), (2)", "INSERT INTO stay VALUES (1, '[1,3)')"],
        reads: &["SELECT * FROM slot ORDER BY id", "SELECT * FROM stay ORDER BY id"],
        moves: &[
            "INSERT INTO slot (place) VALUES (#) RETURNING id",
            "UPDATE slot SET «place = #|n = 1» WHERE id = #",
            "DELETE FROM «slot|stay» WHERE id = #",
            "SET CONSTRAINTS ALL «DEFERRED|IMMEDIATE»",
            "INSERT INTO stay VALUES (#, '«[2,4)|[3,5)|[4,6)|[6,7)»')«|| ON CONFLICT DO NOTHING»",
            "UPDATE stay SET days = '«[2,4)|[5,7)»' WHERE id = #",
        ],
    },
    Theme {
        name: "table locks and advisory locks", tables: ITEM, rows: ITEMS, reads: ALL_ITEMS, levels: ANY_LEVEL,
        moves: &[
            "LOCK item IN «ROW SHARE|SHARE|SHARE ROW EXCLUSIVE|EXCLUSIVE|ACCESS EXCLUSIVE|SHARE UPDATE EXCLUSIVE» MODE«||| NOWAIT»",
            "SELECT pg_«|try_»advisory_«|xact_|xact_»lock«||_shared»(«1|2»)",
            "SELECT pg_«|try_»advisory_«|xact_»lock«|_shared»(«1|2»)",
            "SELECT pg_advisory_unlock«|_shared»(«1|2»)",
            "SELECT n FROM item WHERE id = #«|| FOR UPDATE»",
            "UPDATE item SET n = n + 1 WHERE id = «1|2»",
        ],
    },
    Theme {
        name: "serializable by scans", levels: "SERIALIZABLE«||||| READ ONLY| READ ONLY DEFERRABLE»",
        tables: &["CREATE TABLE a (id int, n int)", "CREATE TABLE b (id int, n int)"],
        rows: &["TRUNCATE a, b", "INSERT INTO a VALUES (1, 0), (2, 0)", "INSERT INTO b VALUES (1, 0), (2, 0)"],
        reads: &["SELECT * FROM a ORDER BY id, n", "SELECT * FROM b ORDER BY id, n"],
        moves: &[
            "SELECT sum(n) FROM «a|b»",
            "SELECT count(*) FROM «a|b» WHERE id = #",
            "INSERT INTO «a|b» VALUES (#, #)",
            "UPDATE «a|b» SET n = n + 1 WHERE id = #",
            "DELETE FROM «a|b» WHERE id = #",
        ],
    },
    Theme {
        name: "serializable by keys", tables: ITEM, rows: ITEMS, reads: ALL_ITEMS, levels: "SERIALIZABLE«|||||| READ ONLY»",
        moves: &[
            "SELECT n FROM item WHERE id = #",
            "SELECT n FROM item WHERE id = #«||| FOR UPDATE| FOR SHARE»",
            "SELECT count(*) FROM item WHERE n = #",
            "UPDATE item SET n = n + 1 WHERE id = #",
            "UPDATE item SET n = n + 1 WHERE id = #",
            "INSERT INTO item VALUES («#|5», 1)«|| ON CONFLICT DO NOTHING| ON CONFLICT (id) DO UPDATE SET n = item.n + 1»",
            "DELETE FROM item WHERE id = #",
        ],
    },
    // No search is by an index, so no choice of a plan can explain away a failure too many.
    Theme {
        name: "serializable with reads that are not remembered", levels: "SERIALIZABLE",
        tables: &["CREATE TABLE tag (id int PRIMARY KEY, n int)", "CREATE TABLE post (n int)"],
        rows: &["TRUNCATE tag, post", "INSERT INTO tag VALUES (1, 1), (2, 2)"],
        reads: &["SELECT * FROM tag ORDER BY id", "SELECT * FROM post ORDER BY n"],
        moves: &[
            "INSERT INTO tag VALUES («1|2|3», #) ON CONFLICT «DO NOTHING|(id) DO UPDATE SET n = 1 WHERE tag.n > 2»",
            "INSERT INTO tag VALUES («1|2», #) ON CONFLICT (id) DO UPDATE SET n = excluded.n",
            "DELETE FROM tag WHERE n = #",
            "SELECT count(*) FROM post",
            "WITH made AS (INSERT INTO tag VALUES («1|2», #) ON CONFLICT DO NOTHING) INSERT INTO post VALUES (#)",
            "WITH made AS (INSERT INTO tag VALUES («1|2», #) ON CONFLICT (id) DO UPDATE SET n = 2) SELECT count(*) FROM post",
        ],
    },
];
