//! Generates interleavings of SQL on a few rows, so that connections often meet.

use proptest::prelude::*;
use proptest::sample::{Index, select};

/// Tables, and statements on them. In a statement `#` is a key, `^` a key not below the one before
/// it, `$` a small number, `~` a name and `@` a locking clause.
struct Theme {
    tables: &'static [&'static str],
    /// Tables with secondary keys get rows far from the action, in which `#` counts down from -1.
    /// The optimizer then finds the keys selective, as it would in a real table.
    fillers: &'static [(&'static str, &'static str)],
    statements: &'static [&'static str],
}

const FILLER_ROWS: i32 = 40;

const PRIMARY: Theme = Theme {
    tables: &[
        "CREATE TABLE stock (id INT PRIMARY KEY, qty INT NOT NULL, CHECK (qty < 6))",
        "INSERT INTO stock VALUES (10, 0), (20, 1), (30, 2), (40, 3)",
    ],
    fillers: &[],
    statements: &[
        "SELECT id, qty FROM stock",
        "SELECT qty FROM stock WHERE id = # @",
        "SELECT qty FROM stock WHERE id = # FOR SHARE",
        "SELECT qty FROM stock WHERE id = # AND qty = $ @",
        "SELECT id, qty FROM stock WHERE id IN (#, #) @",
        "SELECT id, qty FROM stock WHERE id = # OR id > # @",
        "SELECT id, qty FROM stock WHERE id BETWEEN # AND ^ @",
        "SELECT id, qty FROM stock WHERE id > # AND id < ^ @",
        "SELECT id, qty FROM stock WHERE id <= # ORDER BY id DESC LIMIT 2 @",
        "SELECT id, qty FROM stock WHERE id >= # ORDER BY id DESC @",
        "SELECT id FROM stock WHERE qty = $ LIMIT 1 @",
        "SELECT id FROM stock WHERE id <> # ORDER BY qty, id LIMIT 1 @",
        "SELECT SUM(qty), COUNT(*) FROM stock WHERE id >= # @",
        "SELECT MAX(id) FROM stock @",
        "SELECT EXISTS (SELECT 1 FROM stock WHERE id = #)",
        "UPDATE stock SET qty = qty + 1 WHERE id = #",
        "UPDATE stock SET qty = $ WHERE id = #",
        "UPDATE stock SET qty = $ WHERE id = # AND qty = $",
        "UPDATE stock SET qty = qty + 1 WHERE id >= # AND id <= ^",
        "UPDATE stock SET qty = $ WHERE qty = $",
        "UPDATE stock SET qty = $ WHERE qty > $ ORDER BY id LIMIT 1",
        "UPDATE stock SET id = # WHERE id = #",
        "UPDATE stock SET id = id + 5 WHERE id > # AND id <= ^",
        "DELETE FROM stock WHERE id = #",
        "DELETE FROM stock WHERE id >= # AND id < ^ AND qty <> $",
        "INSERT INTO stock VALUES (#, $)",
        "INSERT INTO stock VALUES (#, $), (#, $)",
        "INSERT IGNORE INTO stock VALUES (#, $), (#, $)",
        "INSERT INTO stock VALUES (#, $) ON DUPLICATE KEY UPDATE qty = GREATEST(qty, VALUES(qty))",
    ],
};

const SECONDARY: Theme = Theme {
    tables: &[
        "CREATE TABLE item (id INT AUTO_INCREMENT PRIMARY KEY, code INT, shelf INT NOT NULL, qty INT NOT NULL, UNIQUE KEY uk_code (code), KEY ix_shelf (shelf))",
        "INSERT INTO item VALUES (10, 10, 20, 0), (20, 30, 20, 1), (30, 20, 30, 2), (40, NULL, 10, 3)",
    ],
    fillers: &[("item", "(#, #, #, 9)")],
    statements: &[
        "SELECT * FROM item WHERE id > 0",
        "SELECT qty FROM item WHERE id = # @",
        "SELECT qty FROM item WHERE code = # @",
        "SELECT id FROM item WHERE code = # @",
        "SELECT id, qty FROM item WHERE code IS NULL @",
        "SELECT id, qty FROM item WHERE code IN (#, #) @",
        "SELECT id, qty FROM item WHERE code >= # AND code < ^ @",
        "SELECT id, qty FROM item WHERE shelf = # @",
        "SELECT id, qty FROM item WHERE shelf = # AND qty > $ @",
        "SELECT id, qty FROM item WHERE shelf = # ORDER BY id DESC LIMIT 1 @",
        "SELECT COUNT(*) FROM item WHERE shelf = # @",
        "SELECT id FROM item WHERE shelf > # AND shelf <= ^ @",
        "SELECT id, qty FROM item WHERE shelf BETWEEN # AND ^ @",
        "UPDATE item SET qty = qty + 1 WHERE code = #",
        "UPDATE item SET qty = $ WHERE shelf = # AND qty < $",
        "UPDATE item SET qty = $ WHERE shelf >= # AND shelf < ^",
        "UPDATE item SET code = # WHERE id = #",
        "UPDATE item SET code = NULL WHERE code = #",
        "UPDATE item SET shelf = # WHERE id = #",
        "UPDATE item SET shelf = # WHERE shelf = #",
        "DELETE FROM item WHERE id = #",
        "DELETE FROM item WHERE code = #",
        "DELETE FROM item WHERE shelf = # LIMIT 1",
        "INSERT INTO item VALUES (#, #, #, $)",
        "INSERT INTO item (code, shelf, qty) VALUES (#, #, $)",
        "INSERT INTO item (shelf, qty) VALUES (#, $)",
        "INSERT IGNORE INTO item (code, shelf, qty) VALUES (#, #, $), (#, #, $)",
        "INSERT INTO item (code, shelf, qty) VALUES (#, #, $) ON DUPLICATE KEY UPDATE qty = qty + 1",
        "INSERT INTO item VALUES (#, #, #, $) ON DUPLICATE KEY UPDATE code = #",
    ],
};

const FOREIGN: Theme = Theme {
    tables: &[
        "CREATE TABLE post (id INT PRIMARY KEY, likes INT NOT NULL)",
        "CREATE TABLE post_like (id INT AUTO_INCREMENT PRIMARY KEY, post_id INT NOT NULL, user_id INT NOT NULL, note INT, UNIQUE KEY uk_like (post_id, user_id), FOREIGN KEY (post_id) REFERENCES post (id))",
        "CREATE TABLE reply (id INT PRIMARY KEY, post_id INT, note INT, CONSTRAINT fk_reply FOREIGN KEY (post_id) REFERENCES post (id) ON DELETE CASCADE ON UPDATE SET NULL)",
        "INSERT INTO post VALUES (-1, 0), (10, 0), (20, 1), (30, 2), (40, 3)",
        "INSERT INTO post_like VALUES (1, 10, 1, 0), (2, 30, 2, 0)",
        "INSERT INTO reply VALUES (10, 20, 0), (20, 20, 0), (30, 30, 0)",
    ],
    fillers: &[("post_like", "(#, -1, #, 9)"), ("reply", "(#, -1, 9)")],
    statements: &[
        "SELECT likes FROM post WHERE id = # @",
        "SELECT * FROM reply WHERE id > 0",
        "SELECT id, note FROM reply WHERE post_id = # @",
        "SELECT COUNT(*) FROM post_like WHERE post_id = # @",
        "SELECT id, note FROM post_like WHERE post_id = # AND user_id = $ @",
        "SELECT MAX(user_id) FROM post_like WHERE post_id = # @",
        "UPDATE post SET likes = likes + 1 WHERE id = #",
        "UPDATE post SET id = # WHERE id = #",
        "UPDATE post_like SET user_id = $ WHERE post_id = # AND user_id = $",
        "UPDATE reply SET post_id = # WHERE id = #",
        "UPDATE reply SET note = $ WHERE id = #",
        "DELETE FROM post WHERE id = #",
        "DELETE FROM post_like WHERE post_id = #",
        "DELETE FROM reply WHERE id = #",
        "INSERT INTO post VALUES (#, 0)",
        "INSERT INTO post_like (post_id, user_id) VALUES (#, $)",
        "INSERT IGNORE INTO post_like (post_id, user_id) VALUES (#, $)",
        "INSERT INTO reply VALUES (#, #, 0)",
    ],
};

const NAMES: Theme = Theme {
    tables: &[
        "CREATE TABLE app_lock (name VARCHAR(8) PRIMARY KEY, token INT NOT NULL)",
        "CREATE TABLE seat (room INT, seat INT, taken INT NOT NULL, PRIMARY KEY (room, seat))",
        "INSERT INTO app_lock VALUES ('a:1', 0), ('b', 0)",
        "INSERT INTO seat VALUES (10, 1, 0), (20, 0, 0), (20, 2, 1), (30, 1, 0)",
    ],
    fillers: &[],
    statements: &[
        "SELECT GET_LOCK(~, 0)",
        "SELECT GET_LOCK(~, 60)",
        "SELECT RELEASE_LOCK(~)",
        "SELECT RELEASE_ALL_LOCKS()",
        "SELECT IS_FREE_LOCK(~)",
        "SELECT * FROM app_lock",
        "SELECT token FROM app_lock WHERE name = ~ @",
        "INSERT INTO app_lock VALUES (~, $)",
        "INSERT INTO app_lock VALUES (~, 0) ON DUPLICATE KEY UPDATE token = token + 1",
        "DELETE FROM app_lock WHERE name = ~",
        "DELETE FROM app_lock WHERE name = ~ AND token = $",
        "SELECT seat FROM seat WHERE room = # AND taken = 0 ORDER BY seat LIMIT 1 @",
        "SELECT taken FROM seat WHERE room = # AND seat = $ @",
        "SELECT seat, taken FROM seat WHERE room = # AND seat >= $ @",
        "SELECT seat, taken FROM seat WHERE room >= # AND room <= ^ @",
        "UPDATE seat SET taken = 1 WHERE room = # AND seat < $",
        "DELETE FROM seat WHERE room = #",
        "INSERT INTO seat VALUES (#, $, 0)",
    ],
};

pub const DISCONNECT: &str = "disconnect";

const CONTROLS: &[&str] = &[
    "BEGIN",
    "BEGIN",
    "BEGIN",
    "COMMIT",
    "COMMIT",
    "ROLLBACK",
    "ROLLBACK",
    "SAVEPOINT s",
    "ROLLBACK TO SAVEPOINT s",
    "SET autocommit = 0",
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
    "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE",
    DISCONNECT,
];

const LEVELS: &[&str] = &[
    "REPEATABLE READ",
    "REPEATABLE READ",
    "REPEATABLE READ",
    "REPEATABLE READ",
    "READ COMMITTED",
    "READ COMMITTED",
    "SERIALIZABLE",
    "READ UNCOMMITTED",
];
const KEYS: &[u8] = &[10, 15, 20, 20, 20, 25, 30, 30, 35, 40];
const NAME_CHOICES: &[&str] = &["'a:1'", "'A:1'", "'a_1'", "'b'"];
const CLAUSES: &[&str] = &[
    "",
    "FOR UPDATE",
    "FOR UPDATE",
    "FOR UPDATE",
    "FOR SHARE",
    "FOR SHARE",
    "FOR UPDATE NOWAIT",
    "FOR UPDATE SKIP LOCKED",
];

/// A connection and what it sends. The move is left out if the connection is blocked by then.
pub type Move = (u32, String);

#[derive(Clone, Debug)]
pub struct Interleaving {
    pub setup: Vec<String>,
    /// Whether an old snapshot holds purge back, so that lock tables can be compared.
    pub pinned: bool,
    pub moves: Vec<Move>,
}

fn fill(template: &str, picks: [Index; 8]) -> String {
    let (mut picks, mut key) = (picks.into_iter(), 0);
    let pieces = template.chars().map(|mark| {
        let mut pick = || picks.next().unwrap();
        match mark {
            '#' => {
                key = *pick().get(KEYS);
                key.to_string()
            }
            '^' => (key + pick().get(&[5, 10, 15, 20])).to_string(),
            '$' => pick().index(4).to_string(),
            '~' => pick().get(NAME_CHOICES).to_string(),
            '@' => pick().get(CLAUSES).to_string(),
            other => other.to_string(),
        }
    });
    pieces.collect::<String>().trim_end().to_owned()
}

fn setup(theme: &Theme) -> Vec<String> {
    let fillers = theme.fillers.iter().map(|(table, row)| {
        let rows: Vec<_> = (1..=FILLER_ROWS)
            .map(|n| row.replace('#', &(-n).to_string()))
            .collect();
        format!("INSERT INTO {table} VALUES {}", rows.join(", "))
    });
    theme
        .tables
        .iter()
        .map(|sql| sql.to_string())
        .chain(fillers)
        .collect()
}

fn of_theme(theme: &'static Theme) -> impl Strategy<Value = Interleaving> {
    let template = prop_oneof![7 => select(theme.statements), 2 => select(CONTROLS)];
    let sql = (template, any::<[Index; 8]>()).prop_map(|(template, picks)| fill(template, picks));
    let moves = prop::collection::vec((0..12_u32, sql).no_shrink(), 1..=70);
    let levels = prop::collection::vec(select(LEVELS), 2..=4);
    (
        moves,
        levels.no_shrink(),
        prop::bool::weighted(0.75).no_shrink(),
    )
        .prop_map(move |(moves, levels, pinned)| {
            let connections = levels.len() as u32;
            let openings = (0..).zip(levels).flat_map(|(conn, level)| {
                let set = (level != LEVELS[0])
                    .then(|| format!("SET SESSION TRANSACTION ISOLATION LEVEL {level}"));
                set.into_iter()
                    .chain(["BEGIN".to_owned()])
                    .map(move |sql| (conn, sql))
            });
            let moves = moves
                .into_iter()
                .map(|(conn, sql)| (conn % connections, sql));
            Interleaving {
                setup: setup(theme),
                pinned,
                moves: openings.chain(moves).collect(),
            }
        })
}

pub fn interleavings() -> impl Strategy<Value = Interleaving> {
    // Unlike a union, this does not wander into another theme while shrinking.
    select(&[0, 0, 1, 1, 1, 2, 2, 3][..])
        .no_shrink()
        .prop_flat_map(|theme| of_theme([&PRIMARY, &SECONDARY, &FOREIGN, &NAMES][theme]))
}
