//! Which file and line a position belongs to.
//!
//! A parsed value keeps only its byte position. So the included files, and then the profile files, are parsed as if
//! they followed the main file in one long text. A position then also tells the file.

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::problem::Problem;
use crate::{ConfigError, Source};

/// The files of one configuration, with their positions in the long text.
pub(crate) struct Layout<'a> {
    /// Each file and its first position, in order. The main file comes first.
    files: Vec<(&'a Source, usize)>,
    line_ends: Vec<usize>,
    /// Where the profile files begin.
    end: usize,
}

impl<'a> Layout<'a> {
    /// The layout of the main file and the included ones.
    pub fn of(source: &'a Source) -> Self {
        let files: Vec<_> = source.placed_files().collect();
        let line_ends = files
            .iter()
            .flat_map(|(file, offset)| file.text.match_indices('\n').map(move |(at, _)| offset + at))
            .collect();
        Self { files, line_ends, end: source.end_of_files() }
    }

    /// The main file.
    pub fn main(&self) -> &'a Source {
        self.files[0].0
    }

    /// The file in which a pool or a site is written.
    pub fn file_at(&self, position: usize) -> &'a Source {
        self.placed_at(position).0
    }

    /// The same file, unless that is the main one.
    pub fn included_at(&self, position: usize) -> Option<&'a Source> {
        let (file, offset) = self.placed_at(position);
        (offset > 0).then_some(file)
    }

    /// The number of a position's line within its file. `None` if it lies in a profile file.
    pub fn line_at(&self, position: usize) -> Option<usize> {
        let lines_before = |position: usize| self.line_ends.partition_point(|end| *end < position);
        (position < self.end).then(|| lines_before(position) - lines_before(self.placed_at(position).1) + 1)
    }

    /// A position as in `sites/shop.toml:12`.
    pub fn describe(&self, position: usize) -> String {
        let name = &self.file_at(position).name;
        self.line_at(position).map_or("a profile".into(), |line| format!("{name}:{line}"))
    }

    fn placed_at(&self, position: usize) -> (&'a Source, usize) {
        self.files[self.files.partition_point(|(_, offset)| *offset <= position) - 1]
    }
}

impl Source {
    /// This file and the included ones, each with the position at which its text is taken to begin.
    pub(crate) fn placed_files(&self) -> impl Iterator<Item = (&Self, usize)> {
        place([self].into_iter().chain(self.included()), 0)
    }

    /// The same for the profile files, in the order of their names.
    pub(crate) fn placed_profiles(&self) -> impl Iterator<Item = (&Self, usize)> {
        place(self.profiles.values(), self.end_of_files())
    }

    fn end_of_files(&self) -> usize {
        self.placed_files().map(|(file, _)| file.text.len() + 1).sum()
    }

    /// Parses this file as if its text began at `offset`. `check` sees its tables first.
    pub(crate) fn parse_at<T: for<'de> Deserialize<'de>>(
        &self,
        offset: usize,
        check: fn(&DeTable) -> Result<(), Problem>,
    ) -> Result<T, Box<ConfigError>> {
        let tables = DeTable::parse(&self.text).map_err(|error| self.report_toml(&error))?;
        check(tables.get_ref()).map_err(|problem| self.report(problem))?;
        let tables = moved(tables, offset, |table| moved_table(table, offset));
        T::deserialize(toml::Deserializer::from(tables))
            .map_err(|error| self.report(Problem::from_toml(&error, &self.text, offset)))
    }
}

fn place<'a>(
    files: impl Iterator<Item = &'a Source>,
    start: usize,
) -> impl Iterator<Item = (&'a Source, usize)> {
    files.scan(start, |next, file| Some((file, std::mem::replace(next, *next + file.text.len() + 1))))
}

fn moved<T>(value: Spanned<T>, offset: usize, move_inner: impl FnOnce(T) -> T) -> Spanned<T> {
    let span = value.span();
    Spanned::new(span.start + offset..span.end + offset, move_inner(value.into_inner()))
}

fn moved_table(table: DeTable<'_>, offset: usize) -> DeTable<'_> {
    table
        .into_iter()
        .map(|(key, value)| (moved(key, offset, |key| key), moved_value(value, offset)))
        .collect()
}

/// The parser limits how deeply values nest, and so how far this recurses.
fn moved_value(value: Spanned<DeValue<'_>>, offset: usize) -> Spanned<DeValue<'_>> {
    moved(value, offset, |value| match value {
        DeValue::Table(table) => DeValue::Table(moved_table(table, offset)),
        DeValue::Array(all) => DeValue::Array(all.into_iter().map(|one| moved_value(one, offset)).collect()),
        plain => plain,
    })
}
