//! Random text, and random queries that each come with a slow and obvious implementation.

use rand::prelude::*;

use crate::{Case, TextQuery, Tokenizer};

const WORDS: [&str; 24] = [
    "error",
    "Error",
    "errors",
    "disk",
    "DISK",
    "dis\u{212A}",
    "ſ",
    "s",
    "a",
    "aa",
    "aaa",
    "abc",
    "face",
    "failed",
    "ошибка",
    "ОШИБКА",
    "数据",
    "é",
    "É",
    "😀",
    "x",
    "all",
    "İ",
    "read",
];
const SEPARATORS: [&str; 14] = [" ", " ", " ", " ", ", ", ": ", ". ", "_", "-", "/", "%", "\\", "\n", "\0"];

pub fn pick<T: Clone>(rng: &mut StdRng, choices: &[T]) -> T {
    choices.choose(rng).unwrap().clone()
}

fn phrase(rng: &mut StdRng, words_max: usize) -> String {
    (0..rng.random_range(0..=words_max)).flat_map(|_| [pick(rng, &WORDS), pick(rng, &SEPARATORS)]).collect()
}

fn variable(rng: &mut StdRng, kind: u8) -> String {
    match kind {
        0 => rng.random_range(0..30).to_string(),
        1 => format!("{:x}-{:x}", rng.random::<u32>(), rng.random::<u8>()),
        2 => format!("all_{}.{}", rng.random_range(0..20), pick(rng, &WORDS)),
        3 => format!("{}{}", pick(rng, &WORDS), rng.random_range(0..5)),
        _ => phrase(rng, 6) + pick(rng, &["", "7 x", "read"]),
    }
}

/// Lines made from a few templates.
pub fn log_lines(rng: &mut StdRng, rows: usize) -> Vec<Option<String>> {
    let template = |rng: &mut StdRng| -> Vec<(String, u8)> {
        (0..rng.random_range(1..5)).map(|_| (phrase(rng, 5), rng.random_range(0..5))).collect()
    };
    let templates: Vec<_> = (0..12).map(|_| (template(rng), " ".to_owned() + &phrase(rng, 6))).collect();
    with_gaps(rng, rows, |rng| {
        let (slots, end) = templates.choose(rng).unwrap();
        slots.iter().map(|(text, kind)| format!("{text}{} ", variable(rng, *kind))).collect::<String>() + end
    })
}

pub fn prose(rng: &mut StdRng, rows: usize) -> Vec<Option<String>> {
    with_gaps(rng, rows, |rng| phrase(rng, 14) + &variable(rng, 3) + &phrase(rng, 3))
}

/// Long values, from a large vocabulary with a long tail.
pub fn essays(rng: &mut StdRng, rows: usize) -> Vec<Option<String>> {
    let word = |rng: &mut StdRng| {
        let rank = 5_000f64.powf(rng.random()) as usize;
        let letters: String = rank.to_string().bytes().map(|digit| char::from(digit - b'0' + b'g')).collect();
        letters.repeat(1 + rank % 5) + pick(rng, &SEPARATORS)
    };
    with_gaps(rng, rows, |rng| phrase(rng, 3) + &(0..rng.random_range(0..50)).map(|_| word(rng)).collect::<String>())
}

/// Mixes in NULLs, empty strings and repeats.
fn with_gaps(rng: &mut StdRng, rows: usize, mut line: impl FnMut(&mut StdRng) -> String) -> Vec<Option<String>> {
    let (mut values, has_nulls) = (Vec::<Option<String>>::new(), rng.random());
    for _ in 0..rows {
        values.push(match rng.random_range(0..30) {
            0 if has_nulls => None,
            1 => Some(String::new()),
            2 if !values.is_empty() => pick(rng, &values),
            _ => Some(line(rng)),
        });
    }
    values
}

pub fn tokenizer(rng: &mut StdRng) -> Tokenizer {
    match rng.random_range(0..9) {
        0 => Tokenizer::SplitByString(vec![", ".into(), " ".into()]),
        1 => Tokenizer::Ngrams(rng.random_range(1..5)),
        2 => Tokenizer::Array,
        _ => Tokenizer::SplitByNonAlpha,
    }
}

pub type Model = Box<dyn Fn(&str) -> bool>;

/// A query that is made from pieces of `values`, so that it often matches.
pub fn query(rng: &mut StdRng, values: &[Option<String>], tokenizer: &Tokenizer) -> (TextQuery, Model) {
    let value = pick(rng, values).unwrap_or_default();
    let case = pick(rng, &[Case::Sensitive, Case::Sensitive, Case::IgnoreAscii, Case::Ignore]);
    let fold = move |text: &str| -> Vec<char> {
        let lower = |c: char| match case {
            Case::Sensitive => c,
            Case::IgnoreAscii => c.to_ascii_lowercase(),
            Case::Ignore => c.to_lowercase().next().unwrap(),
        };
        text.chars().map(lower).collect()
    };
    let split = |text: &str| -> Vec<String> {
        let is_separator = |c: char| c.is_ascii() && !c.is_ascii_alphanumeric();
        text.split(is_separator).filter(|token| !token.is_empty()).map(str::to_owned).collect()
    };
    match rng.random_range(0..8) {
        0 => {
            let token = split(&value).choose(rng).cloned().unwrap_or_default();
            let query = TextQuery::token(&token, case).unwrap();
            (query, Box::new(move |text| split(text).iter().any(|other| fold(other) == fold(&token))))
        }
        1 | 2 => {
            let tokenizer = if rng.random_ratio(3, 4) { tokenizer.clone() } else { self::tokenizer(rng) };
            let count = rng.random_range(0..12);
            let mut tokens: Vec<_> = tokenizer.tokens(&value).choose_multiple(rng, count).cloned().collect();
            tokens.extend(rng.random_ratio(1, 4).then(|| excerpt(rng, &value)));
            let needs_all = rng.random();
            let make = if needs_all { TextQuery::all_tokens } else { TextQuery::any_tokens };
            let query = make(tokens.clone(), tokenizer.clone());
            let model = move |text: &str| {
                let own = tokenizer.tokens(text);
                let found = tokens.iter().filter(|token| own.contains(token)).count();
                found > 0 && (!needs_all || found == tokens.len())
            };
            (query, Box::new(model))
        }
        3 => (TextQuery::equals(&value), Box::new(move |text| text == value)),
        4 | 5 => {
            let escaped = |text: String| text.replace('\\', "\\\\").replace('%', "\\%");
            let (first, second) = (escaped(excerpt(rng, &value)), escaped(excerpt(rng, &value)));
            let start = escaped(value.chars().take(9).collect());
            let shapes = ["%{1}%", "%{1}%", "%{1}%{2}%", "{0}%", "%{1}", "{0}%{2}%", "%{1}_{2}%"];
            let pattern = pick(rng, &shapes).replace("{0}", &start).replace("{1}", &first).replace("{2}", &second);
            let (query, pattern) = (TextQuery::like(&pattern, Some('\\'), case).unwrap(), fold(&pattern));
            (query, Box::new(move |text| like(&pattern, &fold(text))))
        }
        _ => {
            let (first, second) = (regex::escape(&excerpt(rng, &value)), regex::escape(&excerpt(rng, &value)));
            let shapes = [
                "<1>",
                "(?i)<1>",
                "<1>|<2>",
                "<1>[0-9]+",
                "^<1>",
                "<1>$",
                r"\b<1>\b",
                r"<1>\B",
                "(?m)^<1>",
                "<1>.*<2>",
                "(<1>)?<2>",
                "(<1>)+ ",
                "(<1>|)<2>",
                r"\d\d",
                "<1>[ ,_]",
                "(?s)<1>.",
                "<1>[^ ]* (all|<2>)",
                "[ab]c?e",
            ];
            let pattern = pick(rng, &shapes).replace("<1>", &first).replace("<2>", &second);
            let regex = regex::Regex::new(&pattern).unwrap();
            (TextQuery::regex(&pattern).unwrap(), Box::new(move |text| regex.is_match(text)))
        }
    }
}

fn excerpt(rng: &mut StdRng, value: &str) -> String {
    let start = rng.random_range(0..=value.chars().count());
    value.chars().skip(start).take(pick(rng, &[1, 2, 3, 4, 6, 9, 14, 25])).collect()
}

fn like(pattern: &[char], text: &[char]) -> bool {
    match pattern {
        [] => text.is_empty(),
        ['%'] => true,
        ['%', rest @ ..] => (0..=text.len()).any(|skipped| like(rest, &text[skipped..])),
        ['_', rest @ ..] => !text.is_empty() && like(rest, &text[1..]),
        ['\\', expected, rest @ ..] | [expected, rest @ ..] => text.first() == Some(expected) && like(rest, &text[1..]),
    }
}
