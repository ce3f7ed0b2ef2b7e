//! Refuses, from its tokens alone, a statement whose tree would be too deep for the stack.

use drumlin_types::{Error, Result, bail, error};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use crate::lexer::Lexeme;

/// How deeply brackets, subqueries and prefix operators may nest.
pub(crate) const NESTING_MAX: usize = 500;
/// The deepest tree that a statement may make. Chains such as `1 + 1 + ...` are parsed by a loop, but are cloned and
/// dropped by recursion.
const TREE_DEPTH_MAX: usize = 5000;

pub(crate) fn check_depth(statement: &[Lexeme]) -> Result<()> {
    check_parentheses(statement)?;
    check_chains(statement)
}

/// sqlparser's own limit misses some of its recursions, such as that over the `NESTED` columns of `JSON_TABLE`.
fn check_parentheses(statement: &[Lexeme]) -> Result<()> {
    let mut depth = 0_usize;
    for lexeme in statement {
        match lexeme.token.token {
            Token::LParen if depth == NESTING_MAX => return Err(nested_too_deeply()),
            Token::LParen => depth += 1,
            Token::RParen => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

pub(crate) fn nested_too_deeply() -> Error {
    error!(STATEMENT_TOO_COMPLEX, "the statement nests more than {NESTING_MAX} levels deep")
}

/// What one level of brackets adds to the depth of the tree, at most.
#[derive(Clone, Copy, Default)]
struct Chains {
    set_operations: usize,
    connectives: usize,
    operators: usize,
}

fn check_chains(statement: &[Lexeme]) -> Result<()> {
    if statement.len() < TREE_DEPTH_MAX {
        return Ok(());
    }
    // Each level holds its own chains, the depth of its deepest closed bracket, and its greatest depth so far.
    let mut outer = Vec::new();
    let (mut chains, mut inner, mut deepest) = (Chains::default(), 0, 0);
    for lexeme in statement {
        // CASE and END enclose as brackets do.
        let token = match &lexeme.token.token {
            Token::Word(word) if word.keyword == Keyword::CASE => &Token::LParen,
            Token::Word(word) if word.keyword == Keyword::END => &Token::RParen,
            other => other,
        };
        match token {
            Token::LParen | Token::LBracket => {
                // Each `[]` nests a type one level deeper.
                chains.operators += usize::from(*token == Token::LBracket);
                outer.push((chains, inner, deepest));
                (chains, inner, deepest) = (Chains::default(), 0, 0);
            }
            Token::RParen | Token::RBracket => {
                let closed = deepest + 1;
                (chains, inner, deepest) = outer.pop().unwrap_or_default();
                inner = closed.max(inner);
            }
            Token::Comma => (chains.connectives, chains.operators) = (0, 0),
            Token::Word(word) => match word.keyword {
                Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT => {
                    chains = Chains { set_operations: chains.set_operations + 1, ..Chains::default() };
                }
                Keyword::AND | Keyword::OR => (chains.connectives, chains.operators) = (chains.connectives + 1, 0),
                Keyword::WHEN => (chains.connectives, chains.operators) = (0, 0),
                Keyword::NoKeyword => {}
                _ => chains.operators += 1,
            },
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) | Token::Period => {}
            _ => chains.operators += 1,
        }
        deepest = deepest.max(chains.set_operations + chains.connectives + chains.operators + inner);
        if deepest > TREE_DEPTH_MAX {
            bail!(STATEMENT_TOO_COMPLEX, "the statement nests more than {TREE_DEPTH_MAX} operators");
        }
    }
    Ok(())
}
