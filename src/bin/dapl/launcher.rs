//! What an MPI launcher's command line says of the job.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A `-genv NAME VALUE` or `-env NAME=VALUE`, which overrules the launcher's environment.
pub struct Setting {
    pub name: String,
    pub value: OsString,
    /// An `-env` is only for its own program, if `:` separates several.
    pub is_for_all: bool,
    /// The word that ends with the value.
    word: usize,
}

impl Setting {
    pub fn rewrite(&self, command: &mut [OsString], value: &OsStr) {
        let word = command[self.word].as_bytes();
        let before = OsStr::from_bytes(&word[..word.len() - self.value.len()]);
        command[self.word] = OsString::from_iter([before, value]);
    }
}

/// Where the launcher is, for it may come after `time` or `timeout`.
pub fn position(command: &[OsString]) -> Option<usize> {
    command.iter().position(|word| {
        let name = Path::new(word).file_name().unwrap_or_default().as_bytes();
        name.starts_with(b"mpiexec") || name.starts_with(b"mpirun")
    })
}

/// The sum of each program's first `-n`. A later one is the program's own.
pub fn ranks(command: &[OsString]) -> Option<u64> {
    let count = |section: &[OsString]| {
        let pair = section
            .windows(2)
            .find(|pair| pair[0] == "-n" || pair[0] == "-np")?;
        pair[1].to_str()?.parse().ok()
    };
    let sections = command[position(command)?..].split(|word| word == ":");
    sections.filter_map(count).reduce(u64::saturating_add)
}

pub fn settings(command: &[OsString]) -> Vec<Setting> {
    let setting = |word: usize| {
        let is_for_all = command[word - 1] == "-genv" || !command.contains(&":".into());
        let mut parts = command.get(word)?.as_bytes().splitn(2, |&it| it == b'=');
        let name = String::from_utf8_lossy(parts.next()?).into_owned();
        let (value, word) = match parts.next() {
            Some(value) => (OsStr::from_bytes(value).to_owned(), word),
            None => (command.get(word + 1)?.clone(), word + 1),
        };
        Some(Setting {
            name,
            value,
            is_for_all,
            word,
        })
    };
    (position(command).unwrap_or(command.len())..command.len())
        .filter(|&word| command[word] == "-genv" || command[word] == "-env")
        .filter_map(|word| setting(word + 1))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_are_read_and_rewritten_after_a_launcher_only() {
        let line = "wrap -env W 0 /opt/mpirun -genv A x=1 -n 2 -env B=y=2 ./solver -genv C";
        let mut command: Vec<OsString> = line.split(' ').map(Into::into).collect();
        for setting in settings(&command) {
            let value = format!("{}:{}", setting.value.display(), setting.name);
            setting.rewrite(&mut command, value.as_ref());
        }
        assert_eq!(
            command.join(" ".as_ref()),
            "wrap -env W 0 /opt/mpirun -genv A x=1:A -n 2 -env B=y=2:B ./solver -genv C"
        );
    }
}
