//! The columns, literals and operators that generated expressions are made of.
//!
//! Each has a class: `n` number, `t` text, `d` date, `c` time or `j` JSON. In a form, `{n}` stands for
//! an expression of that class, `{a}` for any, and `{=}` for one of the same class as the last.

/// A name, a class, a type, and values with `|` between them.
#[rustfmt::skip]
pub const COLUMNS: &[(&str, char, &str, &str)] = &[
    ("ti", 'n', "TINYINT", "0|1|-1|3|127|-128"),
    ("i", 'n', "INT", "0|1|2|3|-7|10|30000|2147483647"),
    ("u", 'n', "INT UNSIGNED", "0|1|2|5|4294967295"),
    ("bi", 'n', "BIGINT", "0|3|-2|9007199254740993|9223372036854775807|-9223372036854775808"),
    ("bu", 'n', "BIGINT UNSIGNED", "0|1|7|9223372036854775808|18446744073709551615"),
    ("z", 'n', "INT(5) ZEROFILL", "0|42|123456"),
    ("bt", 'n', "BIT(4)", "0|1|5|15"),
    ("y", 'n', "YEAR", "1999|2024|2155"),
    ("de", 'n', "DECIMAL(10,2)", "0|1.5|-2.5|0.05|3|99999999.99"),
    ("du", 'n', "DECIMAL(5,0) UNSIGNED", "0|2|99999"),
    ("dw", 'n', "DECIMAL(36,18)", "0|0.000000000000000001|20000000000.5|-123456789012345678.123456789012345678"),
    ("f", 'n', "FLOAT", "0|0.1|2.5|-1234567|1e20"),
    ("g", 'n', "DOUBLE", "0|0.1|2.5|3.5|-0.5|1e30|1e-20|123456789.125"),
    ("s", 't', "VARCHAR(20)", "''|'a'|'A'|'a '|'ab_c'|'1'|'10'|'1.5'|'-3x'|'é'|'한글'|'a,b'|'😀'"),
    ("sb", 't', "VARCHAR(20) COLLATE utf8mb4_bin", "'a'|'A'|'a '|'é'|'2'"),
    ("sg", 't', "VARCHAR(20) COLLATE utf8mb4_general_ci", "'a'|'A '|'_'|'ß'|'😁'|'É'"),
    ("sc", 't', "VARCHAR(20) COLLATE utf8mb4_0900_as_cs", "'a'|'A'|'á'|'b'|'e'"),
    ("s3", 't', "VARCHAR(20) CHARACTER SET utf8mb3", "'a'|'B'|'한'|'e '"),
    ("ch", 't', "CHAR(4)", "''|'a'|'ab  '|'007'"),
    ("tx", 't', "TEXT", "'a'|'Hello, World'|'12'|'a.b.c'"),
    ("bn", 't', "BINARY(3)", "'a'|'abc'|x'ff00'"),
    ("vb", 't', "VARBINARY(8)", "''|'a'|'A'|'é'|x'80ff'|'12'"),
    ("e", 't', "ENUM('z','a','10')", "'z'|'a'|'10'"),
    ("st", 't', "SET('x','a','y')", "''|'x'|'y,x'|'a'"),
    ("dy", 'd', "DATE", "'2024-01-31'|'2024-02-29'|'1999-12-31'|'2025-01-01'"),
    ("dt", 'd', "DATETIME", "'2024-01-31 10:00:00'|'2024-01-31'|'1969-12-31 23:59:59'|'2021-01-03 23:59:59'"),
    ("d3", 'd', "DATETIME(3)", "'2024-01-31 10:00:00'|'2024-01-31 10:00:00.5'|'2024-12-31 23:59:59.999'"),
    ("ts", 'd', "TIMESTAMP(6) NULL", "'2024-01-31 10:00:00.000001'|'1970-01-01 00:00:01'|'2038-01-19 03:14:07'"),
    ("tm", 'c', "TIME", "'10:00'|'09:30:15'|'00:00:00'|'-01:30:00'|'100:00:00'"),
    ("t2", 'c', "TIME(2)", "'10:00:00'|'23:59:59.99'|'00:00:01.5'"),
    ("j", 'j', "JSON", r#"'{"a": 1, "bb": [1, 2.5, "x"], "c": {"a": null}}'|'[1, "a", [2], true]'|'3'|'"a"'|'{}'|'null'"#),
];

/// `i` is a small integer, `p` a JSON path, `u` a unit of time, `f` a date's format and `s` a date or a time as text.
#[rustfmt::skip]
pub const LITERALS: &[(char, &str)] = &[
    ('n', "0|1|2|3|-1|7|100|24|1.5|0.10|-2.50|0.3333|2.5e0|1e3|20240131|100000|9223372036854775807|18446744073709551615|TRUE|NULL"),
    ('t', "''|'a'|'A'|'a '|'b'|'e'|'%'|'a%'|'_'|','|'1'|'10'|' 2'|'1.5'|'1e2'|'2x'|'É'|'ss'|'z'|'x,y'|x'41'|NULL"),
    ('d', "NOW()|NOW(3)|CURDATE()|DATE '2024-01-31'|TIMESTAMP '2024-01-31 10:00:00.25'"),
    ('c', "CURTIME()|TIME '10:00:00'|TIME '00:00:00.5'"),
    ('j', r#"CAST('{"a": 2, "b": null}' AS JSON)|CAST('[1, 2]' AS JSON)|CAST(1 AS JSON)|JSON_ARRAY()|JSON_OBJECT()"#),
    ('i', "0|1|2|3|5|-1|-2|30"),
    ('p', r#"'$'|'$.a'|'$.bb'|'$.bb[1]'|'$[0]'|'$[1]'|'$[last]'|'$[9]'|'$.c.a'|'$."n o"'|'$.*'|'$[*]'|'a'"#),
    ('u', "MICROSECOND|SECOND|MINUTE|HOUR|DAY|WEEK|MONTH|QUARTER|YEAR"),
    ('f', "'%Y-%m-%d'|'%H:%i:%s.%f'|'%u %U %v %V %x %X'|'%D %M %y %W %a %b %j %w'|'%r %T %h %l %k %p %c %e %% %q'"),
    ('s', "'2024-01-31'|'2024-1-31 9:5'|'2024-01-31 10:00:00'|'2024-01-31T10:00:00.4996'|'24/02/29'|'20240131'|\
           '2024-01-31 19:00:00+09:00'|'2024-12-31 23:59:59.9999996'|'2024-02-30'|'1970-01-01 00:00:00'|'2040-01-01'|'0000-00-00'"),
    ('k', "'10:00'|'10:00:00'|'9:30:15'|'93015'|'1 02:00:00'|'-01:30'|'23:59:59.996'|'10:61:00'"),
    ('o', "=|=|<>|<|<=|>|>=|<=>"),
    ('x', r#"'{"a": 1}'|'[1, 2]'|'1'|'"a"'|'2.50'|'{"bb": [1], "a": null}'|'true'|'not json'"#),
];

/// Forms with `|` between them, by the class of their result.
#[rustfmt::skip]
pub const FORMS: &[(char, &str)] = &[
    ('n', "({n} + {n})|({n} - {n})|({n} * {n})|({n} / {n})|({n} % {n})|({n} DIV {n})|(- {n})|({n} - 2)|({n} / 3)|({n} * 30000)"),
    ('n', "({n} + {n})|({n} - {n})|({n} * {n})|({n} / {n})|({n} & {n})|({n} ^ {n})|(~ {n})|({n} << {i})|({n} >> {i})|BIT_COUNT({n})"),
    ('n', "ABS({n})|SIGN({n})|FLOOR({n})|CEIL({n})|ROUND({n})|ROUND({n}, {i})|TRUNCATE({n}, {i})|POW({n}, {i})|SQRT({n})|LOG2({n})"),
    ('n', "CAST({a} AS SIGNED)|CAST({a} AS UNSIGNED)|CAST({a} AS DECIMAL(6,1))|CAST({a} AS DECIMAL(40,20))|CAST({a} AS DOUBLE)|CAST({n} AS FLOAT)"),
    ('n', "({a} {o} {=})|({a} {o} {=})|({a} {o} {a})|({d} {o} {s})|({c} {o} {k})|({d} {o} {n})|({t} {o} {n})|({j} {o} {a})"),
    ('n', "({a} IN ({=}, {=}))|({a} BETWEEN {=} AND {=})|({d} BETWEEN {s} AND {s})|({c} BETWEEN {k} AND {k})|({t} LIKE {t})|({a} IS NULL)"),
    ('n', "({n} AND {n})|({n} OR {n})|(NOT {n})|({n} XOR {n})|({n} IS TRUE)|({a} IN (SELECT {=}))|FIELD({a}, {=}, {=})"),
    ('n', "LENGTH({t})|CHAR_LENGTH({t})|ASCII({t})|LOCATE({t}, {t})|INSTR({t}, {t})|STRCMP({t}, {t})|FIND_IN_SET({t}, {t})|CRC32({t})"),
    ('n', "YEAR({d})|MONTH({s})|DAYOFWEEK({d})|WEEK({d}, {i})|YEARWEEK({d})|TO_DAYS({d})|DATEDIFF({d}, {s})|UNIX_TIMESTAMP({d})|\
           TIMESTAMPDIFF({u}, {d}, {d})|TIMESTAMPDIFF(MINUTE, {c}, {c})|HOUR({c})|MINUTE({k})|SECOND({d})|MICROSECOND({c})|TIME_TO_SEC({c})|\
           EXTRACT(HOUR FROM {c})|EXTRACT(DAY FROM {d})"),
    ('n', "JSON_LENGTH({j})|JSON_LENGTH({j}, {p})|JSON_CONTAINS({j}, {x})|JSON_CONTAINS({j}, {j}, {p})|JSON_CONTAINS_PATH({j}, 'one', {p}, {p})|\
           JSON_OVERLAPS({j}, {x})|({a} MEMBER OF ({j}))|JSON_VALID({a})|JSON_DEPTH({j})|(j->{p} {o} {a})|(j->>{p} + 1)|(j->{p} + 1)"),
    ('t', "CONCAT({a})|CONCAT({a})|CONCAT({t}, {t})|CONCAT_WS({t}, {a}, {a})|CAST({a} AS CHAR)|CAST({a} AS CHAR(2))|CAST({t} AS BINARY)|\
           HEX({a})|UNHEX({t})|MD5({a})|SHA1({t})|SHA2({t}, 256)|(CONVERT({t} USING utf8mb4) COLLATE utf8mb4_bin)"),
    ('t', "LOWER({t})|UPPER({t})|LEFT({t}, {n})|RIGHT({t}, {i})|SUBSTRING({t}, {i})|SUBSTRING({t}, {i}, {i})|SUBSTRING_INDEX({t}, {t}, {i})|\
           REPLACE({t}, {t}, {t})|TRIM({t})|TRIM(LEADING {t} FROM {t})|RTRIM({t})|LPAD({t}, {i}, {t})|REPEAT({t}, {i})|REVERSE({t})|ELT({n}, {t}, {t})"),
    ('t', "DATE_FORMAT({d}, {f})|DAYNAME({d})|({s} + INTERVAL {i} {u})|ADDTIME({k}, {k})|JSON_UNQUOTE({j})|(j->>{p})|JSON_TYPE({j})|\
           JSON_QUOTE({t})|JSON_VALUE({j}, '$.a')|TIME_FORMAT({c}, '%H:%i')"),
    ('d', "({d} + INTERVAL {n} {u})|({d} - INTERVAL {i} {u})|DATE({d})|DATE({s})|TIMESTAMP({d})|TIMESTAMP({d}, {c})|LAST_DAY({d})|CAST({s} AS DATETIME)|\
           CAST({d} AS DATETIME(1))|CAST({a} AS DATE)|FROM_UNIXTIME({n})|ADDTIME({d}, {c})|CONVERT_TZ({d}, '+00:00', '+09:00')|MAKEDATE({n}, {n})|\
           STR_TO_DATE({s}, '%Y-%m-%d')"),
    ('c', "TIME({d})|TIME({k})|CAST({a} AS TIME)|CAST({k} AS TIME(2))|({c} + INTERVAL {n} {u})|SEC_TO_TIME({n})|TIMEDIFF({d}, {d})|TIMEDIFF({c}, {k})|\
           SUBTIME({c}, {c})"),
    ('j', "JSON_EXTRACT({j}, {p})|JSON_EXTRACT({x}, {p}, {p})|JSON_SET({j}, {p}, {a})|JSON_INSERT({j}, {p}, {a})|JSON_REPLACE({j}, {p}, {a})|\
           JSON_REMOVE({j}, {p})|JSON_ARRAY({a}, {a})|JSON_OBJECT({t}, {a})|JSON_ARRAY_APPEND({j}, {p}, {a})|JSON_KEYS({j})|CAST({a} AS JSON)|\
           CAST({x} AS JSON)|JSON_MERGE_PATCH({j}, {x})|JSON_MERGE_PRESERVE({j}, {j})|JSON_SEARCH({j}, 'all', {t})"),
    // These have the class of what they choose.
    ('=', "IF({n}, {a}, {=})|COALESCE({a}, {=})|IFNULL({a}, {=})|NULLIF({a}, {=})|GREATEST({a}, {=})|LEAST({a}, {=})|\
           (CASE {a} WHEN {=} THEN {a} ELSE {=} END)|(SELECT {a})"),
    ('=', "IF({n}, {a}, {=})|COALESCE({a}, {=})|GREATEST({a}, {=})|(CASE WHEN {n} THEN {a} END)"),
];

/// Over several rows of `k`, in which each column has an index that can have one. `#` is a column, and `~` a literal for it.
pub const QUERIES: &[&str] = &[
    "SELECT id FROM k WHERE # {o} ~ ORDER BY id",
    "SELECT id FROM k WHERE # {o} ~ ORDER BY id",
    "SELECT id FROM k WHERE # IN (~, ~) ORDER BY id",
    "SELECT id FROM k WHERE # BETWEEN ~ AND ~ ORDER BY id",
    "SELECT id FROM k WHERE # LIKE 'a%' ORDER BY id",
    "SELECT id FROM k ORDER BY #, id",
    "SELECT MIN(id), COUNT(*) FROM k GROUP BY # ORDER BY 1",
    "SELECT COUNT(DISTINCT #), SUM(#), AVG(#) * 30000 FROM k WHERE id < 3",
    "SELECT MAX(#) - 2, MIN(#) {o} ~ FROM k WHERE id = 1",
    "SELECT GROUP_CONCAT(# ORDER BY id), JSON_ARRAYAGG(id) FROM k WHERE id = 1",
    "SELECT ROW_NUMBER() OVER (PARTITION BY # ORDER BY id DESC), RANK() OVER (ORDER BY #), DENSE_RANK() OVER (ORDER BY # DESC) FROM k ORDER BY id",
    "SELECT CONCAT(x) FROM (SELECT id, # AS x FROM k WHERE id = 1 UNION ALL SELECT 9, ~) u ORDER BY id",
];
