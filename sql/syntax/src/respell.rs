//! Replaces the forms of PostgreSQL's grammar that sqlparser lacks with equal ones, token by token.

use drumlin_types::Result;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::lexer::{Lexeme, tokenize};
use crate::names::is_reserved;

/// The alias that keeps `INSERT INTO t SETTINGS` from being read as one.
pub(crate) const NO_ALIAS: &str = "no alias";

pub(crate) fn is_word(token: &Token, word: &str) -> bool {
    matches!(token, Token::Word(found) if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word))
}

fn keyword(token: &Token) -> Keyword {
    match token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

fn is_name(token: &Token) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_some() || !is_reserved(&word.value))
}

/// Takes the tokens of one statement.
pub(crate) fn respell(mut statement: Vec<Lexeme>) -> Result<Vec<Lexeme>> {
    move_conflict_targets(&mut statement)?;
    let mut output: Vec<Lexeme> = Vec::with_capacity(statement.len());
    let mut input = statement.into_iter();
    // Replacements that an earlier token has decided on, each for the token that has so many after it.
    let mut deferred: Vec<(usize, Replacement)> = Vec::new();
    while let Some(mut lexeme) = input.next() {
        let around = Around { before: &output, after: input.as_slice() };
        if let Token::Word(word) = &mut lexeme.token.token
            && (*around.previous() == Token::Period || around.is_plain_name(word.keyword))
        {
            word.keyword = Keyword::NoKeyword;
        }
        let token = &lexeme.token.token;
        let replacement = if let Some((_, replacement)) = deferred.pop_if(|(after, _)| *after == input.len()) {
            Some(replacement)
        } else if let Some((now, ahead, later)) = around.paired_replacement(token) {
            deferred.push((input.len() - ahead - 1, later));
            Some(now)
        } else {
            around.replacement(token)
        };
        if let Some((text, skipped)) = replacement {
            lexeme.bytes.end = input.by_ref().take(skipped).last().map_or(lexeme.bytes.end, |last| last.bytes.end);
            output.extend(in_place_of(&lexeme, text)?);
        } else if let Some((operator, length)) = around.schema_operator(token) {
            lexeme.bytes.end = input.nth(length - 1).map_or(lexeme.bytes.end, |last| last.bytes.end);
            lexeme.token.token = operator;
            output.push(lexeme);
        } else if let Some((excluded, length)) = around.frame_exclusion(token) {
            input.nth(length - 1);
            move_exclusion(&mut output, excluded, &lexeme)?;
        } else if around.begins_rounded_interval(token) {
            // sqlparser drops the digits of `interval(0) '1.6'`, and keeps those of `interval '1.6' second(0)`.
            let (second, precision) = (in_place_of(&lexeme, "second")?, input.by_ref().take(3).collect::<Vec<_>>());
            output.extend([lexeme].into_iter().chain(input.next()).chain(second).chain(precision));
        } else if let Some(length) = around.traversal_clauses(token) {
            move_traversal(&mut output, &lexeme, input.by_ref().take(length).collect())?;
        } else {
            output.push(lexeme);
        }
    }
    Ok(output)
}

/// The text that stands in for a token, and for so many of the tokens after it.
type Replacement = (&'static str, usize);

fn in_place_of(original: &Lexeme, text: &str) -> Result<Vec<Lexeme>> {
    let place = |new: Lexeme| Lexeme {
        token: TokenWithSpan::new(new.token.token, original.token.span),
        bytes: original.bytes.clone(),
    };
    Ok(tokenize(text)?.into_iter().map(place).collect())
}

/// sqlparser's frames have no `EXCLUDE`, so the binder takes it as a last item of `PARTITION BY`, prefixed `exclude`.
fn move_exclusion(output: &mut Vec<Lexeme>, excluded: &str, clause: &Lexeme) -> Result<()> {
    let (mut depth, mut place, mut has_partition) = (0, output.len(), false);
    for (index, lexeme) in output.iter().enumerate().rev() {
        match (&lexeme.token.token, keyword(&lexeme.token.token)) {
            (Token::LParen, _) if depth == 0 => break,
            (Token::LParen, _) => depth -= 1,
            (Token::RParen, _) => depth += 1,
            (_, Keyword::ROWS | Keyword::RANGE | Keyword::GROUPS) if depth == 0 && place == output.len() => {
                place = index
            }
            (_, Keyword::ORDER) if depth == 0 => place = index,
            (_, Keyword::PARTITION) if depth == 0 => has_partition = true,
            _ => {}
        }
    }
    let introduction = if has_partition { "," } else { "PARTITION BY" };
    let mut item = in_place_of(clause, &format!("{introduction} exclude \"{excluded}\""))?;
    if let [.., Lexeme { token: TokenWithSpan { token: Token::Word(prefix), .. }, .. }, _] = item.as_mut_slice() {
        prefix.keyword = Keyword::VARIADIC;
    }
    output.splice(place..place, item);
    Ok(())
}

/// sqlparser takes only names in `ON CONFLICT (a, lower(b)) WHERE c`, so that becomes
/// `ON CONFLICT (target) WHERE partial(a, lower(b), c)`. Without a condition the call is of `whole`.
fn move_conflict_targets(statement: &mut Vec<Lexeme>) -> Result<()> {
    for at in (2..statement.len()).rev() {
        let word = |at: usize| statement.get(at).map_or(Keyword::NoKeyword, |lexeme| keyword(&lexeme.token.token));
        if statement[at].token.token != Token::LParen
            || (word(at - 2), word(at - 1)) != (Keyword::ON, Keyword::CONFLICT)
        {
            continue;
        }
        let mut depth = 0;
        let mut outermost = (at..statement.len()).filter(|&index| {
            let token = &statement[index].token.token;
            depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
            depth == 0
        });
        let Some(close) = outermost.next() else { continue };
        let Some(action) = outermost.find(|&index| word(index) == Keyword::DO) else { continue };
        let call = match word(close + 1) {
            Keyword::DO => "whole",
            Keyword::WHERE => {
                statement[close].token.token = Token::Comma;
                statement[close + 1].token.token = Token::RParen;
                statement[close + 1..action].rotate_left(1);
                "partial"
            }
            _ => continue,
        };
        let opening = in_place_of(&statement[at], &format!("(\"target\") WHERE \"{call}\""))?;
        statement.splice(at..at, opening);
    }
    Ok(())
}

/// Where the parenthesis opens that is still open after `tokens`.
fn open_parenthesis(tokens: &[Lexeme]) -> Option<usize> {
    let mut depth = 0;
    tokens.iter().rposition(|lexeme| {
        depth += i32::from(lexeme.token.token == Token::RParen) - i32::from(lexeme.token.token == Token::LParen);
        depth < 0
    })
}

/// sqlparser has no `SEARCH` and `CYCLE`, so the binder takes them as calls in an ORDER BY around their query.
fn move_traversal(output: &mut Vec<Lexeme>, close: &Lexeme, clauses: Vec<Lexeme>) -> Result<()> {
    let start = open_parenthesis(output).unwrap_or(0);
    output.splice(start..start, in_place_of(close, "(")?);
    output.extend(in_place_of(close, ") ORDER BY")?);
    let (mut clauses, mut separator, mut has_marks) = (clauses.into_iter(), "", false);
    while let Some(lexeme) = clauses.next() {
        let is = |word| is_word(&lexeme.token.token, word);
        let text = if is("search") && separator.is_empty() {
            let order = clauses.by_ref().take(3).map(|word| word.token.to_string().to_lowercase()).collect::<Vec<_>>();
            if order.first().is_some_and(|order| order == "depth") {
                "\"search depth\"("
            } else {
                "\"search breadth\"("
            }
            .to_owned()
        } else if is("cycle")
            && !matches!(output.last().map(|last| &last.token.token), Some(Token::LParen | Token::Comma))
        {
            format!("{separator} \"cycle clause\"(")
        } else if is("using") && !has_marks {
            ", true, false,".to_owned()
        } else if is("set") || is("to") || is("default") || is("using") {
            has_marks |= is("to");
            ",".to_owned()
        } else {
            output.push(lexeme);
            continue;
        };
        separator = "),";
        output.extend(in_place_of(&lexeme, &text)?);
    }
    output.extend(in_place_of(close, "))")?);
    Ok(())
}

/// The tokens on both sides of a word.
struct Around<'a> {
    before: &'a [Lexeme],
    after: &'a [Lexeme],
}

impl Around<'_> {
    fn previous(&self) -> &Token {
        self.before.last().map_or(&Token::EOF, |lexeme| &lexeme.token.token)
    }

    fn next(&self, ahead: usize) -> &Token {
        self.after.get(ahead).map_or(&Token::EOF, |lexeme| &lexeme.token.token)
    }

    /// Whether the word is a keyword only in dialects other than our two, or only in other places.
    fn is_plain_name(&self, word: Keyword) -> bool {
        use Keyword::*;
        match word {
            CEIL | FLOOR | CONVERT | SUBSTR | TRY_CAST | SAFE_CAST | STRUCT | PRIOR | TOP | QUALIFY | CLUSTER
            | DISTRIBUTE | SORT | MINUS | PIVOT | UNPIVOT | SAMPLE | CONNECT | START | OUTPUT | OPEN | VIEW
            | EXPLAIN | FORMAT | XOR | DIV | REGEXP | RLIKE | GLOB | MEMBER | MATCH | MATCH_RECOGNIZE
            | MATCH_CONDITION | DIRECTORY | LOCAL | OVERWRITE | FUNCTION => true,
            SETTINGS => !(matches!(self.next(0), Token::Word(_)) && *self.next(1) == Token::Eq),
            ANTI | SEMI | ASOF | GLOBAL => {
                !matches!(keyword(self.next(0)), JOIN | LEFT | RIGHT | INNER | IN | NOT | TEMP | TEMPORARY)
            }
            OPERATOR => *self.next(0) != Token::LParen,
            _ => false,
        }
    }

    /// The operator in `(pg_catalog.+)` or `(+)`, and the number of tokens that spell it.
    fn schema_operator(&self, token: &Token) -> Option<(Token, usize)> {
        if keyword(token) != Keyword::OPERATOR {
            return None;
        }
        let is_qualified = is_word(self.next(1), "pg_catalog") && *self.next(2) == Token::Period;
        let at = if is_qualified { 3 } else { 1 };
        let is_symbol = !matches!(self.next(at), Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_));
        (is_symbol && *self.next(at + 1) == Token::RParen).then(|| (self.next(at).clone(), at + 2))
    }

    /// What the `EXCLUDE` at the end of a window names, and the number of tokens that spell it.
    fn frame_exclusion(&self, token: &Token) -> Option<(&'static str, usize)> {
        if keyword(token) != Keyword::EXCLUDE {
            return None;
        }
        let exclusions = [("current", 2), ("group", 1), ("ties", 1)];
        exclusions
            .into_iter()
            .find(|(word, length)| is_word(self.next(0), word) && *self.next(*length) == Token::RParen)
    }

    /// How many tokens spell the `SEARCH` and `CYCLE` clauses of a WITH query that ends at `token`.
    fn traversal_clauses(&self, token: &Token) -> Option<usize> {
        if *token != Token::RParen {
            return None;
        }
        let mut length = 0;
        if is_word(self.next(0), "search") && ["depth", "breadth"].iter().any(|order| is_word(self.next(1), order)) {
            length = self.find(4, |token| is_word(token, "set"))? + 2;
        }
        if is_word(self.next(length), "cycle") && is_name(self.next(length + 1)) {
            let names = (length + 2..).step_by(2).take_while(|ahead| *self.next(*ahead) == Token::Comma).count();
            is_word(self.next(length + 2 + 2 * names), "set").then_some(())?;
            length = self.find(length, |token| is_word(token, "using"))? + 2;
        }
        (length > 0).then_some(length)
    }

    fn begins_rounded_interval(&self, token: &Token) -> bool {
        keyword(token) == Keyword::INTERVAL
            && matches!(
                [self.next(0), self.next(1), self.next(2), self.next(3)],
                [Token::LParen, Token::Number(..), Token::RParen, Token::SingleQuotedString(_)]
            )
    }

    fn is_quantifier(&self, ahead: usize) -> bool {
        matches!(keyword(self.next(ahead)), Keyword::ANY | Keyword::SOME | Keyword::ALL)
            && *self.next(ahead + 1) == Token::LParen
    }

    fn expects_table(&self) -> bool {
        // After a comma, `rows` may as well be the last column before a subquery.
        let holds_call = matches!(self.next(3), Token::LParen | Token::Period) && is_name(self.next(2));
        matches!(keyword(self.previous()), Keyword::FROM | Keyword::JOIN | Keyword::LATERAL) || holds_call
    }

    /// Whether the tokens so far are `INSERT INTO name`, where sqlparser would take any word for an alias.
    fn follows_insert_target(&self) -> bool {
        let [insert, _, name @ ..] = self.before else { return false };
        keyword(&insert.token.token) == Keyword::INSERT
            && name.len() % 2 == 1
            && name.iter().skip(1).step_by(2).all(|lexeme| lexeme.token.token == Token::Period)
    }

    /// Whether `TABLE` here begins the query `TABLE name`.
    fn begins_table_query(&self) -> bool {
        use Keyword::*;
        let is_insert = self.before.first().is_some_and(|first| keyword(&first.token.token) == INSERT);
        let is_placed = matches!(self.previous(), Token::EOF | Token::LParen | Token::RParen)
            || matches!(keyword(self.previous()), UNION | EXCEPT | INTERSECT | ALL | DISTINCT | AS | FOR)
            || is_word(self.previous(), "explain")
            || (is_insert && self.before.len() > 2);
        is_placed && is_name(self.next(0))
    }

    /// How far ahead the first token is that `is_sought` accepts, among those from `start` to the closing bracket.
    fn find(&self, start: usize, is_sought: impl Fn(&Token) -> bool) -> Option<usize> {
        let mut depth = 0usize;
        for ahead in start..self.after.len() {
            match self.next(ahead) {
                token if depth == 0 && is_sought(token) => return Some(ahead),
                Token::LParen | Token::LBracket => depth += 1,
                Token::RParen | Token::RBracket => depth = depth.checked_sub(1)?,
                _ => {}
            }
        }
        None
    }

    /// A replacement for `token`, with how far ahead a second one is needed.
    fn paired_replacement(&self, token: &Token) -> Option<(Replacement, usize, Replacement)> {
        use Keyword::*;
        match (token, keyword(token)) {
            // ClickHouse's `x IN [1, 2]`.
            (Token::LBracket, _) if keyword(self.previous()) == IN => {
                Some((("(", 0), self.find(0, |token| *token == Token::RBracket)?, (")", 0)))
            }
            // `substring(s SIMILAR p ESCAPE e)` is the newer spelling of `substring(s FROM p FOR e)`.
            (_, SIMILAR) if keyword(self.next(0)) != TO => {
                Some((("FROM", 0), self.find(0, |token| keyword(token) == ESCAPE)?, ("FOR", 0)))
            }
            // `GROUPING SETS` inside another stands for its own sets.
            (_, GROUPING)
                if keyword(self.next(0)) == SETS
                    && let Some(open @ 1..) = open_parenthesis(self.before)
                    && matches!(self.previous(), Token::LParen | Token::Comma)
                    && keyword(&self.before[open - 1].token.token) == SETS =>
            {
                Some((("", 2), self.find(2, |token| *token == Token::RParen)?, ("", 0)))
            }
            // sqlparser's FETCH takes only a literal.
            (_, FETCH) if matches!(keyword(self.next(0)), FIRST | NEXT) && *self.next(1) == Token::LParen => {
                let unit = self.find(2, |token| *token == Token::RParen)? + 1;
                (keyword(self.next(unit + 1)) == ONLY).then_some((("LIMIT", 1), unit, ("", 1)))
            }
            _ => None,
        }
    }

    /// Whether `AS` here is followed by a function's columns and their types, and by no alias.
    fn begins_column_definitions(&self) -> bool {
        use Keyword::*;
        *self.previous() == Token::RParen
            && *self.next(0) == Token::LParen
            && is_name(self.next(1))
            && !matches!(keyword(self.next(1)), VALUES | INSERT | UPDATE | DELETE | MERGE)
            && matches!(self.next(2), Token::Word(_))
    }

    fn replacement(&self, word: &Token) -> Option<Replacement> {
        use Keyword::*;
        let (previous, next) = (keyword(self.previous()), keyword(self.next(0)));
        let is_last = |ahead| *self.next(ahead) == Token::EOF;
        Some(match keyword(word) {
            NoKeyword if *word == Token::Period && *self.previous() == Token::RParen && *self.next(0) == Token::Mul => {
                ("\\ .", 0)
            }
            NoKeyword
                if *word == Token::DoubleColon
                    && next == INTERVAL
                    && matches!(keyword(self.next(1)), PRECEDING | FOLLOWING) =>
            {
                matches!(self.previous(), Token::SingleQuotedString(_)).then_some(("", 1))?
            }
            // The semicolon keeps a query from taking these for ClickHouse's `GROUP BY ... WITH`.
            WITH if next == DATA && is_last(1) => ("; WITH", 0),
            WITH if next == NO && keyword(self.next(1)) == DATA && is_last(2) => ("; WITH", 0),
            AS if self.begins_column_definitions() => ("AS record", 0),
            ALL if previous == BY
                && is_name(self.next(0))
                && *self.next(1) != Token::Eq
                && !is_word(self.next(0), "settings") =>
            {
                ("", 0)
            }
            // The binder takes this call for the keyword.
            DISTINCT if previous == BY => ("\"distinct sets\"(),", 0),
            SETTINGS if self.follows_insert_target() => ("AS \"no alias\" SETTINGS", 0),
            TABLE if self.begins_table_query() => ("SELECT * FROM", 0),
            ONLY if matches!(previous, FROM | JOIN | UPDATE | USING | INTO) && is_name(self.next(0)) => ("", 0),
            LIKE if self.is_quantifier(0) => ("~~", 0),
            ILIKE if self.is_quantifier(0) => ("~~*", 0),
            NOT if next == LIKE && self.is_quantifier(1) => ("!~~", 1),
            NOT if next == ILIKE && self.is_quantifier(1) => ("!~~*", 1),
            AT if is_word(self.next(0), "local") => ("AT TIME ZONE current_setting('TimeZone')", 1),
            INSERT if next == DEFAULT && keyword(self.next(1)) == VALUES => ("INSERT VALUES (DEFAULT)", 2),
            FOR if next == NO && keyword(self.next(1)) == KEY => ("FOR", 2),
            FOR if next == KEY && keyword(self.next(1)) == SHARE => ("FOR", 1),
            FOR if next == READ && keyword(self.next(1)) == ONLY => ("", 2),
            ROWS if next == FROM && *self.next(1) == Token::LParen && self.expects_table() => ("\"rows from\"", 1),
            EXCLUDE if next == NO && is_word(self.next(1), "others") => ("", 2),
            _ if is_word(word, "asymmetric") && previous == BETWEEN => ("", 0),
            _ if is_word(word, "isnull") && previous != AS && *self.next(0) != Token::LParen => ("IS NULL", 0),
            _ => return None,
        })
    }
}
