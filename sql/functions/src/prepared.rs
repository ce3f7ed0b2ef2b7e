//! Arguments that are parsed before use, such as templates and the names of zones.

use drumlin_types::Result;

/// Parses the texts of a column, which are nearly always all the same, once for each run of equal ones.
pub(crate) struct Prepared<'a, T> {
    prepare: fn(&str) -> Result<T>,
    recent: Option<(&'a str, T)>,
}

impl<'a, T> Prepared<'a, T> {
    pub fn by(prepare: fn(&str) -> Result<T>) -> Self {
        Self { prepare, recent: None }
    }

    #[inline]
    pub fn get(&mut self, text: &'a str) -> Result<&mut T> {
        self.recent.take_if(|(known, _)| !std::ptr::eq(*known, text) && *known != text);
        match &mut self.recent {
            Some((_, value)) => Ok(value),
            empty => Ok(&mut empty.insert((text, (self.prepare)(text)?)).1),
        }
    }
}
