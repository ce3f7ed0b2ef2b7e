-- The contents of the folders beside this file. The test runs it on a new server too, and compares the two.
-- Change nothing here that a committed folder holds: add a script for the next format instead.

CREATE TABLE encodings (
    id bigint NOT NULL, constant int, runs bigint, packed smallint, wide bigint, few_wide bigint, outliers bigint,
    sparse int, absent int, tiny Int8, unsigned UInt64, flag boolean, cents float8, single real, noisy float8,
    money numeric(12, 2), huge numeric(38, 0), exact numeric, day date, at timestamptz, clock time, span interval,
    level LowCardinality(String), fixed FixedString(4), hash text, identifier text, message text, prose text,
    bytes bytea, key uuid, address inet, state Enum8('on' = 1, 'off' = 2), list int[], nested Array(Array(String)),
    document jsonb
) ENGINE = MergeTree ORDER BY id SETTINGS index_granularity = 256;
INSERT INTO encodings
SELECT n * 1000 + n % 3, 7, n / 100 * 99991, n * 7919 % 101, mixed, n * 7 % 5 * 1234567890123,
       CASE WHEN n % 97 = 0 THEN mixed ELSE n * 5 % 7 END, CASE WHEN n % 50 = 0 THEN n END, NULL, n % 200 - 100,
       18446744073709551000 + n, n % 3 = 0, n * 37 % 1000 / 100.0::float8, n % 64 / 4.0,
       CASE n WHEN 1 THEN 'NaN' WHEN 2 THEN '-Infinity' ELSE sqrt(n::float8) END,
       n * 1.25, n * 100000000000000000000000000000, n / 7.0, date '2026-01-01' + (n / 30)::int,
       timestamptz '2026-01-01 00:00+00' + n * interval '1.5 seconds', time '12:00' + n * interval '1 second',
       n * interval '1 month 1 second', (ARRAY['debug', 'info', 'error'])[(n * n % 7 % 3 + 1)::int], left(md5(n::text), 4),
       md5(n::text), md5((n / 4)::text)::uuid::text,
       CASE WHEN n % 4 = 0 THEN 'Read ' || n * 31 || ' rows of part all_' || n % 20 || '_0 in 0.' || n % 90 || ' sec'
            WHEN n % 4 = 1 THEN 'Query ' || md5((n / 8)::text)::uuid || ' failed with an error' WHEN n % 4 = 2 THEN '' END,
       translate(md5(n::text), '0123456789', 'é ghi klm '), decode(left(md5(n::text), 6), 'hex'), md5((n % 9)::text)::uuid,
       ('10.0.0.' || n % 256)::inet, CASE WHEN n % 2 = 0 THEN 'on' ELSE 'off' END, ARRAY[n % 5, NULL],
       '{{a},{b}}', jsonb_build_object('n', n % 10, 'user', jsonb_build_object('name', 'u' || n % 7))
FROM (SELECT number::bigint AS n, number::bigint * 2654435761 % 4294967291 * 1000003 AS mixed FROM numbers(600)) AS source;

-- Large enough not to become dictionaries: text in its three forms, other strings, and a token in over 2,048 entries.
CREATE TABLE texts (
    id int, tiles int, templates String, prose String, plain String, bytes bytea,
    INDEX i1 (templates) TYPE text(tokenizer = splitByNonAlpha), INDEX i2 (prose) TYPE text(tokenizer = splitByNonAlpha)
) ENGINE = MergeTree ORDER BY id SETTINGS index_granularity = 512;
INSERT INTO texts
SELECT n, n / 128 * 7919 % 13 * 1000003 + n * n % 11,
       'Renamed the temporary part all_' || n || '_0 of ' || n % 90 || ' rows' || CASE WHEN n = 7 THEN ' slowly' ELSE '' END,
       string_agg(translate(left(md5((ascii(substr(md5(n::text), k)) * k % 211)::text), 6), '0123456789', 'ghiklmnopé'), ' ' ORDER BY k),
       repeat('abcdefgh', 5) || translate(n::text, '0123456789', 'ghiklmnopq'), convert_to(repeat('-', 40) || n, 'UTF8')
FROM generate_series(0, 2199) AS n, generate_series(1, 14) AS k GROUP BY n;

-- Each indexed value lies in one granule, but within the bounds of all, so that only its index can skip the others.
CREATE TABLE indexes (
    id int, for_minmax int, for_set int, for_bloom int, for_tokens String, for_ngrams String,
    by_word String, by_string String, by_ngram String, by_value String,
    INDEX i1 (for_minmax * 2) TYPE minmax GRANULARITY 1,
    INDEX i2 (for_set) TYPE set(0) GRANULARITY 1,
    INDEX i3 (for_bloom) TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX i4 (for_tokens) TYPE tokenbf_v1(256, 3, 0) GRANULARITY 1,
    INDEX i5 (for_ngrams) TYPE ngrambf_v1(3, 256, 3, 0) GRANULARITY 1,
    INDEX i6 (by_word) TYPE text(tokenizer = splitByNonAlpha),
    INDEX i7 (by_string) TYPE text(tokenizer = splitByString([' '])),
    INDEX i8 (by_ngram) TYPE text(tokenizer = ngrams(3)),
    INDEX i9 (by_value) TYPE text(tokenizer = array)
) ENGINE = MergeTree ORDER BY id SETTINGS index_granularity = 64;
INSERT INTO indexes
SELECT n, n, value, value, line, line, line, line, line, line
FROM (SELECT n, CASE WHEN n = 300 THEN 501 ELSE n % 2 * 1000 + n / 64 END AS value,
             CASE WHEN n = 300 THEN 'm needle x' ELSE chr(97 + n % 2 * 25) || ' hay ' || n % 50 END AS line
      FROM generate_series(0, 511) AS n) AS source;

CREATE TABLE hilbert (x int, y int) ENGINE = MergeTree ORDER BY hilbertEncode(x, y) SETTINGS index_granularity = 16;
INSERT INTO hilbert SELECT n % 32, n / 32 FROM generate_series(0, 1023) AS n;
CREATE TABLE morton (x int, y int) ENGINE = MergeTree ORDER BY mortonEncode(x, y) SETTINGS index_granularity = 16;
INSERT INTO morton SELECT * FROM hilbert;

CREATE TABLE partitioned (day date, n int) ENGINE = MergeTree PARTITION BY toYYYYMM(day) ORDER BY (n % 5, n);
INSERT INTO partitioned SELECT date '2026-01-01' + n, n FROM generate_series(0, 89) AS n;

CREATE TABLE keyed (id serial PRIMARY KEY, name text UNIQUE, n int CHECK (n >= 0), dropped int);
INSERT INTO keyed (name, n) SELECT 'name ' || n, n FROM generate_series(1, 100) AS n ORDER BY n;
CREATE VIEW evens AS SELECT id, name FROM keyed WHERE n % 2 = 0;
CREATE MATERIALIZED VIEW totals AS SELECT count(*) AS all_rows FROM keyed;
CREATE ROLE reader LOGIN PASSWORD 'reader';
GRANT SELECT ON evens TO reader;

VACUUM FULL;

-- These stay in the commit log, as a delete bitmap, buffered rows and changed definitions.
DELETE FROM keyed WHERE id % 10 = 0;
UPDATE keyed SET n = 1000 WHERE id = 5;
ALTER TABLE keyed ADD COLUMN added text DEFAULT 'old';
ALTER TABLE keyed DROP COLUMN dropped;
INSERT INTO keyed (name, n, added) VALUES ('last', 2, 'new');
