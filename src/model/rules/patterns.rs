//! Regular expressions over names, compiled within a bound on memory.
//!
//! The `regex` crate neither tells what an expression takes nor bounds its caches, so its parts are used directly.

use std::{
    cell::Cell,
    fmt,
    sync::{Arc, Mutex},
};

use regex_automata::{
    Input, MatchKind, PatternSet,
    hybrid::dfa::{Cache, DFA, OverlappingState},
    nfa::thompson::{self, WhichCaptures},
};
use regex_syntax::{
    ast::{self, Ast, Flag},
    hir::{self, Hir, translate::TranslatorBuilder},
};
use serde::{Serialize, Serializer};

use crate::{
    lock::locked,
    model::units::{Bytes, KIB, MIB},
};

/// For all the expressions of one policy together.
const MEMORY: Bytes = Bytes(32 * MIB);
/// What a byte of an expression can take while it is parsed.
const PARSING_PER_BYTE: usize = 256;
/// Lets even a small list remember the states that ordinary names lead through.
const SPARE_CACHE: usize = 16 * KIB as usize;

/// They match anywhere in a name unless anchored. Classes such as `\w` are ASCII, as topic names are.
#[derive(Clone, Default)]
pub struct Patterns(Option<Arc<Compiled>>);

struct Compiled {
    expressions: Vec<String>,
    automaton: DFA,
    cache: Mutex<Cache>,
}

impl Patterns {
    pub fn matches(&self, name: &str) -> bool {
        self.0.as_deref().is_some_and(|Compiled { automaton, cache, .. }| {
            // A search fails only on settings that are not used here.
            matches!(automaton.try_search_fwd(&mut locked(cache), &Input::new(name).earliest(true)), Ok(Some(_)))
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The expressions that match none of these names.
    pub fn unmatched<'a>(&self, names: impl Iterator<Item = &'a str>) -> Vec<&str> {
        let Some(Compiled { expressions, automaton, cache }) = self.0.as_deref() else { return Vec::new() };
        let (mut matched, mut cache) = (PatternSet::new(expressions.len()), locked(cache));
        for name in names {
            let mut state = OverlappingState::start();
            while !matched.is_full()
                && automaton.try_search_overlapping_fwd(&mut cache, &Input::new(name), &mut state).is_ok()
                && let Some(found) = state.get_match()
            {
                matched.insert(found.pattern());
            }
        }
        let ids = automaton.get_nfa().patterns().filter(|&id| !matched.contains(id));
        ids.map(|id| expressions[id.as_usize()].as_str()).collect()
    }

    pub fn expressions(&self) -> &[String] {
        self.0.as_ref().map_or(&[], |compiled| &compiled.expressions)
    }
}

impl fmt::Debug for Patterns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.expressions().fmt(f)
    }
}

impl Serialize for Patterns {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.expressions().serialize(serializer)
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PatternError {
    #[error("{expression:?} is not a regular expression: {cause}")]
    Malformed { index: usize, expression: String, cause: String },
    #[error(
        "with these, the policy's regular expressions need more memory than the limit of {MEMORY} for all of them; \
         use fewer, or write `+` in place of a count such as `{{1,64}}`"
    )]
    TooLarge,
}

/// Compiles one policy's lists, and keeps count of the memory that is left for them.
pub struct PatternCompiler {
    left: Cell<usize>,
}

impl Default for PatternCompiler {
    fn default() -> Self {
        Self { left: Cell::new(MEMORY.0 as usize) }
    }
}

impl PatternCompiler {
    pub fn compile(&self, expressions: &[impl AsRef<str>]) -> Result<Patterns, PatternError> {
        if expressions.is_empty() {
            return Ok(Patterns::default());
        }
        let texts = || expressions.iter().map(AsRef::as_ref);
        self.spend(texts().map(|text| (text.len() + 1) * PARSING_PER_BYTE).sum())?;
        let parsed = texts().enumerate().map(|(index, text)| {
            parse(text).map_err(|cause| PatternError::Malformed { index, expression: text.to_owned(), cause })
        });
        let parsed: Vec<_> = parsed.collect::<Result<_, _>>()?;

        let limit = Some(self.left.get() / 2);
        let config = thompson::Config::new().utf8(false).which_captures(WhichCaptures::None).nfa_size_limit(limit);
        let nfa = thompson::Compiler::new().configure(config).build_many_from_hir(&parsed);
        let nfa = nfa.map_err(|_| PatternError::TooLarge)?;
        let least_cache = DFA::config().get_minimum_cache_capacity(&nfa).map_err(|_| PatternError::TooLarge)?;
        let cache = least_cache + nfa.memory_usage() + SPARE_CACHE;
        self.spend(nfa.memory_usage() + cache)?;
        let config = DFA::config().cache_capacity(cache).match_kind(MatchKind::All);
        let automaton = DFA::builder().configure(config).build_from_nfa(nfa);
        let automaton = automaton.map_err(|_| PatternError::TooLarge)?;
        let (expressions, cache) = (texts().map(str::to_owned).collect(), Mutex::new(automaton.create_cache()));
        Ok(Patterns(Some(Arc::new(Compiled { expressions, automaton, cache }))))
    }

    fn spend(&self, bytes: usize) -> Result<(), PatternError> {
        self.left.set(self.left.get().checked_sub(bytes).ok_or(PatternError::TooLarge)?);
        Ok(())
    }
}

/// The expression that matches this name and no other.
pub fn exactly(name: &str) -> String {
    format!("^{}$", regex_syntax::escape(name))
}

const ONLY_ASCII: &str = "classes are ASCII, so Unicode's classes and the flag u cannot be used";

fn parse(text: &str) -> Result<Hir, String> {
    let tree = ast::parse::Parser::new().parse(text).map_err(|error| error.kind().to_string())?;
    ast::visit(&tree, RefuseUnicodeFlag)?;
    let translated = TranslatorBuilder::new().unicode(false).utf8(false).build().translate(text, &tree);
    translated.map_err(|error| match error.kind() {
        hir::ErrorKind::UnicodeNotAllowed => ONLY_ASCII.to_owned(),
        other => other.to_string(),
    })
}

/// Under `(?u)` each `\w` takes kilobytes before anything is counted.
struct RefuseUnicodeFlag;

impl ast::Visitor for RefuseUnicodeFlag {
    type Output = ();
    type Err = &'static str;

    fn finish(self) -> Result<(), Self::Err> {
        Ok(())
    }

    fn visit_pre(&mut self, node: &Ast) -> Result<(), Self::Err> {
        let flags = match node {
            Ast::Flags(set) => Some(&set.flags),
            Ast::Group(group) => group.flags(),
            _ => None,
        };
        if flags.and_then(|flags| flags.flag_state(Flag::Unicode)) == Some(true) { Err(ONLY_ASCII) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_as_they_do_in_the_regex_crate() {
        let expressions =
            ["", "^$", "^a", "s$", r"^tmp-[\w.-]{1,9}$", r"(?i)ORD", r"\bv\d\b", "a|^t", r"^[^.]+\..*$", "^__", "é"];
        let names = ["", "a", "orders", "tmp-a.b_1", "tmp-0123456789", "eu.v1.audit", "__consumer_offsets", "café"];
        for first in expressions {
            for second in expressions {
                let ours = PatternCompiler::default().compile(&[first, second]).unwrap();
                let theirs = regex::RegexSet::new([first, second]).unwrap();
                for name in names {
                    assert_eq!(ours.matches(name), theirs.is_match(name), "{first} or {second} on {name}");
                }
            }
        }
    }

    #[test]
    fn the_cache_stays_small_and_the_answers_right_however_many_states_names_reach() {
        let patterns = PatternCompiler::default().compile(&["1[01]{12}$"]).unwrap();
        for number in 0..20_000 {
            assert_eq!(patterns.matches(&format!("{number:016b}")), number & 1 << 12 != 0, "{number}");
        }
        assert!(locked(&patterns.0.unwrap().cache).memory_usage() < 2 * SPARE_CACHE);
    }

    #[test]
    fn unicode_classes_are_refused_with_the_cause() {
        for expression in [r"\pL", r"(?u)\w", r"a(?iu:\w)", "[é]"] {
            let refusal = PatternCompiler::default().compile(&["a", expression]).unwrap_err();
            let (expression, cause) = (expression.to_owned(), ONLY_ASCII.to_owned());
            assert_eq!(refusal, PatternError::Malformed { index: 1, expression, cause });
        }
    }
}
