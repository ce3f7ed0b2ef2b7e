//! A backtracking matcher, for what the `regex` crate does not do: backreferences, lookaround, and choosing the longest or
//! the shortest match. It remembers the states that it has tried, and its steps are bounded.

use std::hash::BuildHasher;

use drumlin_types::Result;
use regex_syntax::hir::{Class, HirKind};

use super::pattern::Captures;
use super::syntax::{Anchor, Node, Syntax, invalid};
use crate::SessionHooks;

const INSTRUCTIONS_MAX: usize = 100_000;
/// The most branches that the search in one value may try.
const STEPS_MAX: usize = 20_000_000;
const CANCEL_POLL_STEPS: usize = 1 << 12;

enum Instruction {
    /// The place of the set among the program's.
    Set(usize),
    Anchor(Anchor),
    /// Tries the first place, then the second.
    Split(usize, usize),
    Jump(usize),
    Save(usize),
    Backreference(usize),
    /// The body follows, and ends with a `Match` just before `next`.
    Look {
        is_behind: bool,
        is_negated: bool,
        next: usize,
    },
    /// Like `Look`, but goes on from the end of each match of the body, the longest first.
    Longest {
        next: usize,
    },
    Match,
}

/// Which of the matches from one start is wanted.
#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Longest,
    Shortest,
    Any,
    /// One for each end.
    All,
    EndingAt(usize),
}

type Slots = Vec<Option<usize>>;

pub(super) struct Program {
    instructions: Vec<Instruction>,
    sets: indexmap::IndexMap<String, Vec<(char, char)>>,
    /// The groups that backreferences name.
    referenced: Vec<usize>,
    group_count: usize,
    ignores_case: bool,
    goal: Goal,
}

impl Program {
    pub fn new(syntax: &Syntax) -> Result<Program> {
        let mut program = Program {
            instructions: Vec::new(),
            sets: Default::default(),
            referenced: Vec::new(),
            group_count: syntax.group_count,
            ignores_case: syntax.flags.ignores_case,
            goal: if syntax.root.is_greedy() == Some(false) { Goal::Shortest } else { Goal::Longest },
        };
        program.compile(&syntax.root)?;
        program.push(Instruction::Match)?;
        Ok(program)
    }

    fn push(&mut self, instruction: Instruction) -> Result<usize> {
        if self.instructions.len() == INSTRUCTIONS_MAX {
            return Err(invalid("regular expression is too complex"));
        }
        self.instructions.push(instruction);
        Ok(self.instructions.len() - 1)
    }

    /// Makes room for an instruction that needs to know where the following ones end.
    fn reserve(&mut self) -> Result<usize> {
        self.push(Instruction::Match)
    }

    fn set(&mut self, spelling: &str) -> Result<usize> {
        if let Some(known) = self.sets.get_index_of(spelling) {
            return Ok(known);
        }
        let tree = regex_syntax::ParserBuilder::new().case_insensitive(self.ignores_case).build().parse(spelling);
        let ranges = match tree.map_err(|error| invalid(&error.to_string()))?.into_kind() {
            HirKind::Class(Class::Unicode(class)) => class.iter().map(|range| (range.start(), range.end())).collect(),
            HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).chars().map(|only| (only, only)).collect(),
            _ => Vec::new(),
        };
        Ok(self.sets.insert_full(spelling.to_owned(), ranges).0)
    }

    fn compile(&mut self, node: &Node) -> Result<()> {
        match node {
            Node::Set(spelling) => {
                let set = self.set(spelling)?;
                self.push(Instruction::Set(set))?;
            }
            Node::Anchor(anchor) => _ = self.push(Instruction::Anchor(*anchor))?,
            Node::Sequence(nodes) => nodes.iter().try_for_each(|node| self.compile(node))?,
            Node::Choice(branches) => {
                // Which branch is taken shows only in the groups.
                let (longest, mut exits) = ((self.group_count > 0).then(|| self.reserve()).transpose()?, Vec::new());
                for branch in &branches[..branches.len() - 1] {
                    let split = self.reserve()?;
                    self.compile(branch)?;
                    exits.push(self.reserve()?);
                    self.instructions[split] = Instruction::Split(split + 1, self.instructions.len());
                }
                self.compile(&branches[branches.len() - 1])?;
                for exit in exits {
                    self.instructions[exit] = Instruction::Jump(self.instructions.len());
                }
                if let Some(longest) = longest {
                    self.instructions[longest] = Instruction::Longest { next: self.push(Instruction::Match)? + 1 };
                }
            }
            Node::Capture(group, node) => {
                self.push(Instruction::Save(2 * group))?;
                self.compile(node)?;
                self.push(Instruction::Save(2 * group + 1))?;
            }
            Node::Repeat { node, min, max, is_greedy } => {
                self.compile_repeat(node, *min, *max, *is_greedy != Some(false))?
            }
            Node::Backreference(group) => {
                self.referenced.push(*group);
                self.push(Instruction::Backreference(*group))?;
            }
            &Node::Look { ref node, is_behind, is_negated } => {
                let look = self.reserve()?;
                self.compile(node)?;
                let next = self.push(Instruction::Match)? + 1;
                self.instructions[look] = Instruction::Look { is_behind, is_negated, next };
            }
        }
        Ok(())
    }

    fn compile_repeat(&mut self, node: &Node, min: u32, max: Option<u32>, is_greedy: bool) -> Result<()> {
        for _ in 0..min {
            // Even an empty body takes an instruction, so that nested counts meet the limit.
            self.push(Instruction::Jump(self.instructions.len() + 1))?;
            self.compile(node)?;
        }
        let mut splits = Vec::new();
        for _ in min..max.unwrap_or(min + 1) {
            splits.push(self.reserve()?);
            self.compile(node)?;
        }
        if max.is_none() {
            self.push(Instruction::Jump(splits[0]))?;
        }
        let end = self.instructions.len();
        for split in splits {
            let (first, second) = if is_greedy { (split + 1, end) } else { (end, split + 1) };
            self.instructions[split] = Instruction::Split(first, second);
        }
        Ok(())
    }

    fn empty_slots(&self) -> Slots {
        vec![None; 2 * self.group_count + 2]
    }

    /// The first match that starts at one of these offsets.
    pub fn find(
        &self,
        text: &str,
        starts: impl Iterator<Item = usize>,
        session: &dyn SessionHooks,
    ) -> Result<Option<Captures>> {
        let mut search = Search { program: self, text, steps: 0, session };
        // A state that led nowhere from one start does so from every other.
        let mut visited = Visited::default();
        for start in starts.filter(|start| text.is_char_boundary(*start)) {
            if let Some(mut slots) = search.run(0, start, self.empty_slots(), self.goal, &mut visited)?.pop() {
                slots[0] = Some(start);
                return Ok(Some(slots.chunks(2).map(|ends| Some(ends[0]?..ends[1]?)).collect()));
            }
        }
        Ok(None)
    }
}

/// An instruction, an offset, and a hash of what the referenced groups hold.
type Visited = foldhash::HashSet<(usize, usize, u64)>;

enum Job {
    Try(usize, usize),
    Restore(usize, Option<usize>),
    Load(Slots),
}

struct Search<'a> {
    program: &'a Program,
    text: &'a str,
    steps: usize,
    session: &'a dyn SessionHooks,
}

impl Search<'_> {
    /// Ever better matches for the goal, each with its end in slot 1. Of two with one end, the earlier choices win.
    fn run(
        &mut self,
        entry: usize,
        start: usize,
        mut slots: Slots,
        goal: Goal,
        visited: &mut Visited,
    ) -> Result<Vec<Slots>> {
        let Search { program, text, .. } = *self;
        let mut found: Vec<Slots> = Vec::new();
        let mut jobs = vec![Job::Try(entry, start)];
        while let Some(job) = jobs.pop() {
            let (at, offset) = match job {
                Job::Try(at, offset) => (at, offset),
                Job::Restore(slot, value) => {
                    slots[slot] = value;
                    continue;
                }
                Job::Load(saved) => {
                    slots = saved;
                    continue;
                }
            };
            let best_end = found.last().and_then(|best| best[1]);
            if goal == Goal::Shortest && best_end.is_some_and(|end| offset >= end) {
                continue;
            }
            let rest = &text[offset..];
            let next = match program.instructions[at] {
                Instruction::Set(set) => {
                    let letter = rest.chars().next().filter(|letter| contains(&program.sets[set], *letter));
                    letter.map(|letter| (at + 1, offset + letter.len_utf8()))
                }
                Instruction::Anchor(anchor) => holds(anchor, &text[..offset], rest).then_some((at + 1, offset)),
                Instruction::Jump(target) => Some((target, offset)),
                Instruction::Split(first, second) => visited.insert((at, offset, self.step(&slots)?)).then(|| {
                    jobs.push(Job::Try(second, offset));
                    (first, offset)
                }),
                Instruction::Save(slot) => {
                    jobs.push(Job::Restore(slot, slots[slot].replace(offset)));
                    Some((at + 1, offset))
                }
                Instruction::Backreference(group) => {
                    let wanted =
                        slots[2 * group].zip(slots[2 * group + 1]).and_then(|(start, end)| text.get(start..end));
                    wanted.filter(|wanted| self.starts_with(rest, wanted)).map(|wanted| (at + 1, offset + wanted.len()))
                }
                Instruction::Look { is_behind, is_negated, next } => {
                    (self.look(at + 1, offset, is_behind)? != is_negated).then_some((next, offset))
                }
                Instruction::Longest { .. } if !visited.insert((at, offset, self.step(&slots)?)) => None,
                Instruction::Longest { next } => {
                    let mut matches = self.run(at + 1, offset, slots.clone(), Goal::All, &mut Visited::default())?;
                    matches.sort_by_key(|slots| std::cmp::Reverse(slots[1]));
                    matches.dedup_by_key(|slots| slots[1]);
                    jobs.push(Job::Load(slots.clone()));
                    for slots in matches.into_iter().rev() {
                        jobs.extend([Job::Try(next, slots[1].unwrap_or(offset)), Job::Load(slots)]);
                    }
                    None
                }
                Instruction::Match => {
                    slots[1] = Some(offset);
                    match goal {
                        Goal::EndingAt(end) if end != offset => {}
                        Goal::Longest if best_end.is_some_and(|end| offset <= end) => {}
                        Goal::Longest | Goal::Shortest | Goal::All => found.push(slots.clone()),
                        Goal::Any | Goal::EndingAt(_) => return Ok(vec![slots]),
                    }
                    None
                }
            };
            jobs.extend(next.map(|(at, offset)| Job::Try(at, offset)));
        }
        Ok(found)
    }

    /// Counts a branch, and gives the part of the state that lies in the groups.
    fn step(&mut self, slots: &Slots) -> Result<u64> {
        self.steps += 1;
        if self.steps.is_multiple_of(CANCEL_POLL_STEPS) {
            self.session.check_cancelled()?;
        }
        if self.steps > STEPS_MAX {
            return Err(invalid("regular expression is too complex"));
        }
        let mix =
            |hash: u64, group: &usize| foldhash::fast::FixedState::with_seed(hash).hash_one(&slots[2 * group..][..2]);
        Ok(self.program.referenced.iter().fold(0, mix))
    }

    fn look(&mut self, body: usize, offset: usize, is_behind: bool) -> Result<bool> {
        let (first, goal) = if is_behind { (0, Goal::EndingAt(offset)) } else { (offset, Goal::Any) };
        let (text, mut visited) = (self.text, Visited::default());
        for start in (first..=offset).rev().filter(|start| text.is_char_boundary(*start)) {
            self.step(&self.program.empty_slots())?;
            if !self.run(body, start, self.program.empty_slots(), goal, &mut visited)?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn starts_with(&self, text: &str, prefix: &str) -> bool {
        let is_alike = |head: &str| self.program.ignores_case && head.to_lowercase() == prefix.to_lowercase();
        text.get(..prefix.len()).is_some_and(|head| head == prefix || is_alike(head))
    }
}

fn contains(ranges: &[(char, char)], letter: char) -> bool {
    ranges.get(ranges.partition_point(|(_, high)| *high < letter)).is_some_and(|(low, _)| *low <= letter)
}

fn holds(anchor: Anchor, before: &str, after: &str) -> bool {
    let (in_word, word_follows) =
        (before.ends_with(regex_syntax::is_word_character), after.starts_with(regex_syntax::is_word_character));
    match anchor {
        Anchor::TextStart => before.is_empty(),
        Anchor::TextEnd => after.is_empty(),
        Anchor::LineStart => before.is_empty() || before.ends_with('\n'),
        Anchor::LineEnd => after.is_empty() || after.starts_with('\n'),
        Anchor::WordStart => !in_word && word_follows,
        Anchor::WordEnd => in_word && !word_follows,
        Anchor::WordEdge => in_word != word_follows,
        Anchor::NotWordEdge => in_word == word_follows,
    }
}
