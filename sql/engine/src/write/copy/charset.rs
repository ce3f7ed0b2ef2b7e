//! COPY's ENCODING option, for Latin-1 and Windows-1252.

use drumlin_types::{Result, bail};

/// Where Windows-1252 differs from Latin-1. Five bytes have no meaning.
const WINDOWS_CHARACTERS: &str = "€\u{fffd}‚ƒ„…†‡ˆ‰Š‹Œ\u{fffd}Ž\u{fffd}\u{fffd}‘’“”•–—˜™š›œ\u{fffd}žŸ";

/// The character of each byte.
pub(super) struct Charset {
    name: String,
    characters: Vec<char>,
}

impl Charset {
    /// `None` if text needs no conversion.
    pub fn named(name: &str) -> Result<Option<Self>> {
        let mut characters: Vec<_> = (0..=u8::MAX).map(char::from).collect();
        match name.to_lowercase().replace(['-', '_'], "").as_str() {
            "utf8" | "unicode" | "sqlascii" => return Ok(None),
            "latin1" | "iso88591" => {}
            "win1252" | "windows1252" => drop(characters.splice(0x80..0xa0, WINDOWS_CHARACTERS.chars())),
            _ => {
                bail!(FEATURE_NOT_SUPPORTED, "COPY with encoding \"{name}\" is not supported; convert the data to UTF8")
            }
        }
        Ok(Some(Self { name: name.to_uppercase(), characters }))
    }

    pub fn decode(&self, bytes: &[u8]) -> Result<String> {
        let decode = |&byte: &u8| match self.characters[usize::from(byte)] {
            char::REPLACEMENT_CHARACTER => {
                bail!(UNTRANSLATABLE_CHARACTER, "byte 0x{byte:02x} has no meaning in encoding \"{}\"", self.name)
            }
            character => Ok(character),
        };
        bytes.iter().map(decode).collect()
    }

    /// Converts the text from `start` on.
    pub fn encode(&self, out: &mut Vec<u8>, start: usize) -> Result<()> {
        for character in String::from_utf8_lossy(&out.split_off(start)).chars() {
            match self.characters.iter().position(|&known| known == character) {
                Some(byte) if character != char::REPLACEMENT_CHARACTER => out.push(byte as u8),
                _ => bail!(UNTRANSLATABLE_CHARACTER, "\"{character}\" has no equivalent in encoding \"{}\"", self.name),
            }
        }
        Ok(())
    }
}
