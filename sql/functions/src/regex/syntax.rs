//! PostgreSQL's regular expressions: parsing them, and spelling them for the `regex` crate.

use std::fmt::Write;

use drumlin_types::{Error, Result, bail, error};

/// The deepest nesting of parentheses.
const DEPTH_MAX: usize = 100;
/// The greatest bound of a repetition, as in PostgreSQL.
const REPEAT_MAX: u32 = 255;
const WORD: &str = r"\p{Alphabetic}0-9_";

pub(super) fn invalid(why: &str) -> Error {
    error!(INVALID_REGULAR_EXPRESSION, "invalid regular expression: {why}")
}

#[derive(Clone, Copy, Default)]
pub(super) struct Flags {
    pub ignores_case: bool,
    /// `.` and `[^...]` do not match a newline.
    stops_at_newline: bool,
    /// `^` and `$` also match at newlines.
    anchors_at_newline: bool,
    /// White space and comments are ignored.
    is_expanded: bool,
    is_literal: bool,
    pub is_global: bool,
}

impl Flags {
    pub fn parse(letters: &str) -> Result<Flags> {
        let mut flags = Flags::default();
        for letter in letters.chars() {
            match letter {
                'g' => flags.is_global = true,
                'b' | 'e' => bail!(FEATURE_NOT_SUPPORTED, "basic and extended regular expressions are not supported"),
                _ if flags.set(letter) => {}
                _ => bail!(INVALID_PARAMETER_VALUE, "invalid regular expression option: \"{letter}\""),
            }
        }
        Ok(flags)
    }

    fn set(&mut self, letter: char) -> bool {
        match letter {
            'i' | 'c' => self.ignores_case = letter == 'i',
            'x' | 't' => self.is_expanded = letter == 'x',
            'q' => self.is_literal = true,
            'n' | 'm' | 'p' | 'w' | 's' => {
                (self.stops_at_newline, self.anchors_at_newline) = ("nmp".contains(letter), "nmw".contains(letter));
            }
            _ => return false,
        }
        true
    }
}

#[derive(Clone, Copy)]
pub(super) enum Anchor {
    TextStart,
    TextEnd,
    LineStart,
    LineEnd,
    WordStart,
    WordEnd,
    WordEdge,
    NotWordEdge,
}

pub(super) enum Node {
    /// One character of a set, in the `regex` crate's syntax.
    Set(String),
    Anchor(Anchor),
    Sequence(Vec<Node>),
    Choice(Vec<Node>),
    Capture(usize, Box<Node>),
    /// `is_greedy` is `None` for a fixed count.
    Repeat {
        node: Box<Node>,
        min: u32,
        max: Option<u32>,
        is_greedy: Option<bool>,
    },
    Backreference(usize),
    Look {
        node: Box<Node>,
        is_behind: bool,
        is_negated: bool,
    },
}

impl Node {
    /// Whether the longest match is wanted, or the shortest. The first part that has a preference decides.
    pub fn is_greedy(&self) -> Option<bool> {
        match self {
            Node::Choice(_) => Some(true),
            Node::Sequence(nodes) => nodes.iter().find_map(Node::is_greedy),
            Node::Capture(_, node) => node.is_greedy(),
            Node::Repeat { node, is_greedy, .. } => is_greedy.or_else(|| node.is_greedy()),
            _ => None,
        }
    }

    /// Whether this is a chain of sets that are all greedy, or all not. The first match that backtracking finds is then
    /// also the longest, or the shortest.
    pub fn is_chain(&self, greedy: bool) -> bool {
        match self {
            Node::Set(_) | Node::Anchor(_) => true,
            Node::Sequence(nodes) => nodes.iter().all(|node| node.is_chain(greedy)),
            Node::Capture(_, node) => node.is_chain(greedy),
            Node::Repeat { node, is_greedy, .. } => matches!(**node, Node::Set(_)) && *is_greedy != Some(!greedy),
            Node::Choice(_) | Node::Backreference(_) | Node::Look { .. } => false,
        }
    }

    /// Whether the first match that backtracking finds is PostgreSQL's, groups included, whenever no other is longer.
    pub fn prefers_as_perl(&self, has_groups: bool) -> bool {
        match self {
            Node::Set(_) | Node::Anchor(_) => true,
            Node::Sequence(nodes) => nodes.iter().all(|node| node.prefers_as_perl(has_groups)),
            Node::Capture(_, node) => node.prefers_as_perl(has_groups),
            Node::Repeat { is_greedy: Some(false), .. } | Node::Backreference(_) | Node::Look { .. } => false,
            Node::Repeat { node, max, .. } => {
                node.prefers_as_perl(has_groups) && (!has_groups || *max == Some(1) || matches!(**node, Node::Set(_)))
            }
            Node::Choice(branches) if !has_groups => branches.iter().all(|branch| branch.prefers_as_perl(false)),
            // Of words that do not begin each other, only one can match.
            Node::Choice(branches) => {
                branches.iter().map(Node::word).collect::<Option<Vec<_>>>().is_some_and(|mut words| {
                    words.sort_unstable();
                    words.windows(2).all(|pair| !pair[1].starts_with(&pair[0]))
                })
            }
        }
    }

    /// The spelling in lower case, if this is a run of single ASCII characters.
    fn word(&self) -> Option<String> {
        let Node::Sequence(nodes) = self else { return None };
        let letter = |node: &Node| match node {
            Node::Set(set)
                if set.starts_with(|first: char| first.is_ascii_alphanumeric())
                    || (set.starts_with('\\') && set.len() == r"\x{20}".len()) =>
            {
                Some(set.to_ascii_lowercase())
            }
            _ => None,
        };
        nodes.iter().map(letter).collect()
    }

    /// Fails for what no finite automaton can match.
    fn spell(&self, out: &mut String) -> Option<()> {
        match self {
            Node::Set(set) => out.push_str(set),
            Node::Anchor(anchor) => {
                out.push_str(
                    [r"\A", r"\z", "(?m:^)", "(?m:$)", r"\b{start}", r"\b{end}", r"\b", r"\B"][*anchor as usize],
                );
            }
            Node::Sequence(nodes) => nodes.iter().try_for_each(|node| node.spell(out))?,
            Node::Choice(nodes) => {
                for (index, node) in nodes.iter().enumerate() {
                    out.push_str(if index == 0 { "(?:" } else { "|" });
                    node.spell(out)?;
                }
                out.push(')');
            }
            Node::Capture(_, node) => {
                out.push('(');
                node.spell(out)?;
                out.push(')');
            }
            Node::Repeat { node, min, max, is_greedy } => {
                out.push_str("(?:");
                node.spell(out)?;
                write!(out, "){{{min},{}}}", max.map(|max| max.to_string()).unwrap_or_default()).ok()?;
                out.push_str(if *is_greedy == Some(false) { "?" } else { "" });
            }
            Node::Backreference(_) | Node::Look { .. } => return None,
        }
        Some(())
    }
}

pub(super) struct Syntax {
    pub root: Node,
    pub group_count: usize,
    pub flags: Flags,
}

impl Syntax {
    pub fn parse(pattern: &str, flags: Flags) -> Result<Syntax> {
        let mut parser = Parser { rest: pattern, flags, group_count: 0, closed: Vec::new(), depth: 0, look_depth: 0 };
        parser.prefixes()?;
        let root = if parser.flags.is_literal {
            Node::Sequence(std::mem::take(&mut parser.rest).chars().map(literal).collect())
        } else {
            parser.choice()?
        };
        if !parser.rest.is_empty() {
            return Err(invalid("parentheses () not balanced"));
        }
        Ok(Syntax { root, group_count: parser.group_count, flags: parser.flags })
    }

    /// A pattern for the `regex` crate that matches at the same places, though not always as far.
    pub fn to_regex(&self) -> Option<String> {
        let mut out = String::from(if self.flags.ignores_case { "(?i)" } else { "" });
        self.root.spell(&mut out).map(|()| out)
    }
}

fn spell_char(letter: char) -> String {
    if letter.is_alphanumeric() { letter.to_string() } else { format!(r"\x{{{:X}}}", letter as u32) }
}

fn literal(letter: char) -> Node {
    Node::Set(spell_char(letter))
}

/// What an escape stands for.
enum Escape {
    Char(char),
    Class(String),
    Other(Node),
}

struct Parser<'a> {
    rest: &'a str,
    flags: Flags,
    group_count: usize,
    closed: Vec<usize>,
    depth: usize,
    look_depth: usize,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).inspect(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        self.rest.chars().next().inspect(|letter| self.rest = &self.rest[letter.len_utf8()..])
    }

    fn until(&mut self, end: &str) -> Option<&'a str> {
        self.rest.split_once(end).map(|(before, after)| {
            self.rest = after;
            before
        })
    }

    /// Reads up to `limit` digits.
    fn number(&mut self, radix: u32, limit: usize) -> Option<u32> {
        let (digits, rest) =
            self.rest.split_at(self.rest.chars().take(limit).take_while(|it| it.is_digit(radix)).count());
        self.rest = rest;
        (!digits.is_empty()).then(|| u32::from_str_radix(digits, radix).unwrap_or(u32::MAX))
    }

    fn prefixes(&mut self) -> Result<()> {
        if self.flags.is_literal || self.eat("***=") {
            self.flags.is_literal = true;
            return Ok(());
        }
        self.eat("***:");
        if self.rest.strip_prefix("(?").is_some_and(|rest| rest.starts_with(char::is_alphabetic)) {
            let letters = self.until(")").map(|options| &options[2..]);
            if !letters.is_some_and(|letters| letters.chars().all(|letter| self.flags.set(letter))) {
                return Err(invalid("invalid embedded option"));
            }
        }
        Ok(())
    }

    fn skip_comments(&mut self) {
        loop {
            let is_expanded = self.flags.is_expanded;
            let end = match is_expanded {
                true if self.rest.starts_with(char::is_whitespace) => self.next().map(|_| ""),
                true if self.eat("#") => self.until("\n"),
                _ if self.eat("(?#") => self.until(")"),
                _ => return,
            };
            if end.is_none() {
                self.rest = "";
            }
        }
    }

    fn choice(&mut self) -> Result<Node> {
        let mut branches = vec![self.sequence()?];
        while self.eat("|") {
            branches.push(self.sequence()?);
        }
        Ok(if branches.len() == 1 { branches.remove(0) } else { Node::Choice(branches) })
    }

    fn sequence(&mut self) -> Result<Node> {
        let mut nodes = Vec::new();
        loop {
            self.skip_comments();
            if self.rest.is_empty() || self.rest.starts_with(['|', ')']) {
                return Ok(Node::Sequence(nodes));
            }
            if self.bounds()?.is_some() {
                return Err(invalid("quantifier operand invalid"));
            }
            let atom = self.atom()?;
            self.skip_comments();
            let bounds = if matches!(atom, Node::Anchor(_) | Node::Look { .. }) { None } else { self.bounds()? };
            nodes.push(match bounds {
                Some((min, max, is_fixed)) => {
                    let is_greedy = Some(!self.eat("?")).filter(|_| !is_fixed);
                    Node::Repeat { node: Box::new(atom), min, max, is_greedy }
                }
                None => atom,
            });
        }
    }

    /// A quantifier's least and greatest count, and whether it was written as one number.
    fn bounds(&mut self) -> Result<Option<(u32, Option<u32>, bool)>> {
        for (symbol, min, max) in [("*", 0, None), ("+", 1, None), ("?", 0, Some(1))] {
            if self.eat(symbol) {
                return Ok(Some((min, max, false)));
            }
        }
        if !self.rest.strip_prefix('{').is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit())) {
            return Ok(None);
        }
        self.next();
        let min = self.number(10, usize::MAX).unwrap_or(0);
        let is_fixed = !self.eat(",");
        let max = if is_fixed { Some(min) } else { self.number(10, usize::MAX) };
        if self.rest.is_empty() {
            return Err(invalid("braces {} not balanced"));
        }
        if !self.eat("}") || min > max.unwrap_or(REPEAT_MAX) || max.unwrap_or(min) > REPEAT_MAX {
            return Err(invalid("invalid repetition count(s)"));
        }
        Ok(Some((min, max, is_fixed)))
    }

    fn atom(&mut self) -> Result<Node> {
        let by_line = self.flags.anchors_at_newline;
        Ok(match self.next().unwrap_or_default() {
            '(' => self.group()?,
            '[' if self.eat("[:<:]]") => Node::Anchor(Anchor::WordStart),
            '[' if self.eat("[:>:]]") => Node::Anchor(Anchor::WordEnd),
            '[' => self.bracket()?,
            '.' => Node::Set(if self.flags.stops_at_newline { "." } else { "(?s:.)" }.into()),
            '^' => Node::Anchor(if by_line { Anchor::LineStart } else { Anchor::TextStart }),
            '$' => Node::Anchor(if by_line { Anchor::LineEnd } else { Anchor::TextEnd }),
            '\\' => match self.escape()? {
                Escape::Char(letter) => literal(letter),
                Escape::Class(set) => Node::Set(set),
                Escape::Other(node) => node,
            },
            letter => literal(letter),
        })
    }

    fn group(&mut self) -> Result<Node> {
        let look = ["?=", "?!", "?<=", "?<!"].into_iter().find(|opening| self.eat(opening));
        // Parentheses within a lookaround capture nothing.
        let number = (look.is_none() && !self.eat("?:") && self.look_depth == 0).then(|| {
            self.group_count += 1;
            self.group_count
        });
        if self.depth == DEPTH_MAX {
            return Err(invalid("regular expression is too complex"));
        }
        let outer = (self.depth, self.look_depth);
        (self.depth, self.look_depth) = (outer.0 + 1, outer.1 + usize::from(look.is_some()));
        let node = Box::new(self.choice()?);
        (self.depth, self.look_depth) = outer;
        if !self.eat(")") {
            return Err(invalid("parentheses () not balanced"));
        }
        self.closed.extend(number);
        Ok(match (look, number) {
            (Some(opening), _) => {
                Node::Look { node, is_behind: opening.contains('<'), is_negated: opening.contains('!') }
            }
            (_, Some(number)) => Node::Capture(number, node),
            _ => *node,
        })
    }

    fn escape(&mut self) -> Result<Escape> {
        let bad = || invalid("invalid escape \\ sequence");
        let before = self.rest;
        let letter = self.next().ok_or_else(bad)?;
        let anchor = |anchor| Ok(Escape::Other(Node::Anchor(anchor)));
        let code = match letter {
            'd' | 'D' | 's' | 'S' | 'w' | 'W' => {
                let set = if "dD".contains(letter) {
                    "0-9"
                } else if "sS".contains(letter) {
                    r"\s"
                } else {
                    WORD
                };
                return Ok(Escape::Class(format!("[{}{set}]", if letter.is_uppercase() { "^" } else { "" })));
            }
            'A' => return anchor(Anchor::TextStart),
            'Z' => return anchor(Anchor::TextEnd),
            'm' => return anchor(Anchor::WordStart),
            'M' => return anchor(Anchor::WordEnd),
            'y' => return anchor(Anchor::WordEdge),
            'Y' => return anchor(Anchor::NotWordEdge),
            'c' => self.next().map(|control| control as u32 & 0x1f),
            'x' => self.number(16, usize::MAX),
            'u' | 'U' => {
                let (digits, length) = (if letter == 'u' { 4 } else { 8 }, self.rest.len());
                self.number(16, digits).filter(|_| length - self.rest.len() == digits)
            }
            '0'..='9' => {
                self.rest = before;
                let number = self.number(10, usize::MAX).unwrap_or(0) as usize;
                if letter != '0' && (number < 10 || number <= self.group_count) {
                    if !self.closed.contains(&number) || self.look_depth > 0 {
                        return Err(invalid("invalid backreference number"));
                    }
                    return Ok(Escape::Other(Node::Backreference(number)));
                }
                self.rest = before;
                self.number(8, 3)
            }
            _ if letter.is_ascii_alphabetic() => {
                "abBefnrtv".find(letter).map(|at| [7, 8, 92, 27, 12, 10, 13, 9, 11][at])
            }
            _ => Some(letter as u32),
        };
        code.and_then(char::from_u32).map(Escape::Char).ok_or_else(bad)
    }

    fn bracket(&mut self) -> Result<Node> {
        let is_negated = self.eat("^");
        let mut set = String::new();
        while set.is_empty() || !self.eat("]") {
            let first = self.bracket_item()?;
            let is_range = !self.rest.starts_with("-]") && self.eat("-");
            match (first, is_range.then(|| self.bracket_item()).transpose()?) {
                (Escape::Char(letter), None) => set += &spell_char(letter),
                (Escape::Class(class), None) => set += &class,
                (Escape::Char(low), Some(Escape::Char(high))) if low <= high => {
                    set += &format!("{}-{}", spell_char(low), spell_char(high));
                }
                (Escape::Other(_), _) => return Err(invalid("invalid escape \\ sequence")),
                _ => return Err(invalid("invalid character range")),
            }
        }
        let newline = if self.flags.stops_at_newline { r"\n" } else { "" };
        Ok(Node::Set(if is_negated { format!("[^{set}{newline}]") } else { format!("[{set}]") }))
    }

    fn bracket_item(&mut self) -> Result<Escape> {
        let unbalanced = || invalid("brackets [] not balanced");
        match self.next().ok_or_else(unbalanced)? {
            '\\' => self.escape(),
            '[' if self.eat(":") => Ok(Escape::Class(named_class(self.until(":]").ok_or_else(unbalanced)?)?.into())),
            '[' if self.rest.starts_with(['.', '=']) => {
                let end = if self.next() == Some('.') { ".]" } else { "=]" };
                let name = self.until(end).ok_or_else(unbalanced)?;
                name.parse().map(Escape::Char).map_err(|_| invalid("invalid collating element"))
            }
            letter => Ok(Escape::Char(letter)),
        }
    }
}

fn named_class(name: &str) -> Result<&'static str> {
    Ok(match name {
        "alpha" => r"\p{Alphabetic}",
        "alnum" => r"\p{Alphabetic}0-9",
        "word" => WORD,
        "upper" => r"\p{Uppercase}",
        "lower" => r"\p{Lowercase}",
        "digit" => "0-9",
        "xdigit" => "0-9A-Fa-f",
        "space" => r"\s",
        "blank" => r"\t\x20",
        "punct" => r"[\p{P}\p{S}&&\P{Alphabetic}]",
        "cntrl" => r"\p{Cc}",
        "graph" => r"[^\s\p{Cc}\p{Cn}]",
        "print" => r"[^\p{Cc}\p{Cn}]",
        "ascii" => r"\x00-\x7F",
        _ => return Err(invalid("invalid character class")),
    })
}
