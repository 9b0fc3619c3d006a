//! What an MPI launcher's command line says of the job, and how it carries variables to the ranks.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::shell;

/// Hydra's options that choose a fabric other than DAPL, in either letter case.
const OTHER_FABRICS: [(&str, &str); 6] = [
    ("-ib", "ofa"),
    ("-tmi", "tmi"),
    ("-mx", "tmi"),
    ("-psm", "tmi"),
    ("-psm2", "tmi"),
    ("-ofi", "ofi"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Intel MPI's, and MVAPICH2's `mpiexec`.
    Hydra,
    OpenMpi,
    /// MVAPICH2's own.
    MpirunRsh,
    Platform,
}

/// A variable that the command line sets, which overrules the launcher's environment.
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

fn file_name(path: &OsStr) -> &[u8] {
    Path::new(path).file_name().unwrap_or_default().as_bytes()
}

fn is_any(word: &OsStr, options: &[&str]) -> bool {
    options.iter().any(|option| word == *option)
}

/// Where the launcher is, for it may come after `time` or `timeout`.
pub fn position(command: &[OsString]) -> Option<usize> {
    command.iter().position(|word| {
        let name = file_name(word);
        name.starts_with(b"mpiexec") || name.starts_with(b"mpirun") || name == b"orterun"
    })
}

/// The launcher's words.
fn line(command: &[OsString]) -> &[OsString] {
    &command[position(command).unwrap_or(command.len())..]
}

/// Whether the word is the launcher's own, and not a program's. An unknown option is taken to have a value.
fn is_own(command: &[OsString], word: usize) -> bool {
    const FLAGS: [&str; 12] = [
        "-l",
        "-v",
        "-d",
        "-rr",
        "-prot",
        "-genvall",
        "-genvnone",
        "-envnone",
        "-dapl",
        "-rdma",
        "-udapl",
        "-print-rank-map",
    ];
    let start = (position(command).unwrap_or(word)..word).rfind(|&it| command[it] == ":");
    let mut next = start.or(position(command)).unwrap_or(word) + 1;
    while next < word && command[next].as_bytes().starts_with(b"-") {
        let option = command[next].to_ascii_lowercase();
        let is_flag = is_any(&option, &FLAGS) || OTHER_FABRICS.iter().any(|(it, _)| option == *it);
        let value = command[next + 1].as_bytes();
        next += match is_any(&option, &["-genv", "-env"]) && !value.contains(&b'=') {
            true => 3,
            false if is_flag || value.starts_with(b"-") => 1,
            false => 2,
        };
    }
    next == word
}

fn has_option(command: &[OsString], options: &[&str]) -> bool {
    (0..command.len()).any(|word| is_any(&command[word], options) && is_own(command, word))
}

pub fn kind(command: &[OsString]) -> Option<Kind> {
    // With no word after it, it is an argument of something such as `which`.
    let [launcher, _, ..] = line(command) else {
        return None;
    };
    let program = which::which(launcher)
        .ok()
        .and_then(|it| it.canonicalize().ok());
    Some(
        match file_name(program.as_deref().map_or(launcher, Path::as_os_str)) {
            b"orterun" => Kind::OpenMpi,
            b"mpirun_rsh" => Kind::MpirunRsh,
            _ if has_option(command, &["-UDAPL", "-udapl"]) => Kind::Platform,
            _ => Kind::Hydra,
        },
    )
}

fn number_after(words: &[OsString], options: &[&str]) -> Option<u64> {
    let pair = words.windows(2).find(|pair| is_any(&pair[0], options))?;
    pair[1].to_str()?.parse().ok()
}

/// The sum of each program's first `-n`. A later one is the program's own.
pub fn ranks(command: &[OsString]) -> Option<u64> {
    let sections = line(command).split(|word| word == ":");
    let counts = sections.filter_map(|section| number_after(section, &["-n", "-np"]));
    counts.reduce(u64::saturating_add)
}

/// Some host has at least this many.
pub fn ranks_on_a_host(command: &[OsString]) -> Option<u64> {
    const HOST_FILES: [&str; 7] = [
        "-f",
        "-hostfile",
        "--hostfile",
        "-machinefile",
        "--machinefile",
        "-machine",
        "-host",
    ];
    const SCHEDULERS: [&str; 5] = [
        "SLURM_JOB_ID",
        "PBS_NODEFILE",
        "LSB_JOBID",
        "PE_HOSTFILE",
        "I_MPI_HYDRA_HOST_FILE",
    ];
    let (all, words) = (ranks(command)?, line(command));
    let list = words
        .windows(2)
        .find(|pair| is_any(&pair[0], &["-hosts", "--host", "-H"]));
    let has_other_hosts = words.iter().any(|word| is_any(word, &HOST_FILES))
        || SCHEDULERS
            .iter()
            .any(|name| std::env::var_os(name).is_some())
        || kind(command) != Some(Kind::Hydra);
    let spread = match list {
        Some(pair) => all.div_ceil(pair[1].as_bytes().split(|&it| it == b',').count() as u64),
        None if has_other_hosts => 1,
        None => all,
    };
    let asked = number_after(words, &["-ppn", "-perhost", "-npernode"]);
    Some(spread.max(asked.unwrap_or(1).min(all)))
}

/// Where `mpirun_rsh` takes its `NAME=VALUE` words: after its options and hosts.
fn after_hosts(command: &[OsString]) -> Option<usize> {
    const FILES: [&str; 2] = ["-hostfile", "-machinefile"];
    const OTHERS_WITH_VALUES: [&str; 6] =
        ["-n", "-np", "-paramfile", "-sg", "-sparehosts", "-launcher"];
    let (mut word, mut hosts) = (position(command)? + 1, ranks(command)? as usize);
    while let Some(option) = command
        .get(word)
        .and_then(|it| it.to_str()?.strip_prefix('-'))
    {
        let option = format!("-{}", option.trim_start_matches('-'));
        if FILES.iter().any(|file| option.starts_with(file)) {
            hosts = 0;
        }
        word += 1 + usize::from(
            FILES
                .iter()
                .chain(&OTHERS_WITH_VALUES)
                .any(|it| *it == option),
        );
    }
    word.checked_add(hosts).filter(|&word| word < command.len())
}

pub fn settings(command: &[OsString]) -> Vec<Setting> {
    let text = |word: usize| Some(command.get(word)?.to_string_lossy().into_owned());
    let valued = |name: String, word: usize| Some((name, command.get(word)?.clone(), word));
    let joined = |word: usize| {
        let mut parts = command.get(word)?.as_bytes().splitn(2, |&it| it == b'=');
        let name = String::from_utf8_lossy(parts.next()?).into_owned();
        Some((name, OsStr::from_bytes(parts.next()?).to_owned(), word))
    };
    let setting = |(name, value, word), is_for_all| Setting {
        name,
        value,
        is_for_all,
        word,
    };
    let (Some(start), Some(kind)) = (position(command), kind(command)) else {
        return Vec::new();
    };
    if kind == Kind::MpirunRsh {
        let words = after_hosts(command).unwrap_or(command.len())..;
        return words
            .map_while(joined)
            .map(|it| setting(it, true))
            .collect();
    }
    let option_at = |word: usize| {
        let option = text(word)?;
        let found = match (kind, &*option) {
            (_, "-genv" | "-env") => joined(word + 1).or_else(|| valued(text(word + 1)?, word + 2)),
            (Kind::Hydra, _) if !is_own(command, word) => None,
            (Kind::Hydra, "-iface") => valued("I_MPI_HYDRA_IFACE".to_owned(), word + 1),
            (Kind::Hydra, _) => {
                let (_, fabric) = OTHER_FABRICS
                    .iter()
                    .find(|(it, _)| it.eq_ignore_ascii_case(&option))?;
                Some(("I_MPI_FABRICS_LIST".to_owned(), fabric.into(), word))
            }
            (Kind::OpenMpi, "-x") | (Kind::Platform, "-e") => joined(word + 1),
            (Kind::OpenMpi, "-mca" | "--mca") => {
                valued(format!("OMPI_MCA_{}", text(word + 1)?), word + 2)
            }
            _ => None,
        };
        let is_local = ["-env", "-x"].contains(&&*option) && command.contains(&":".into());
        Some(setting(found?, !is_local))
    };
    (start..command.len()).filter_map(option_at).collect()
}

/// Takes the settings that every rank gets into our own environment, where the library reads them.
///
/// # Safety
/// This process has no other thread.
pub unsafe fn adopt(settings: &[Setting]) {
    let starts = ["DAPL_", "DAT_", "I_MPI_", "MV2_", "MPI_HASIC_", "OMPI_MCA_"];
    for Setting { name, value, .. } in settings.iter().filter(|it| it.is_for_all) {
        if starts.iter().any(|start| name.starts_with(start)) && !name.contains('=') {
            // SAFETY: the caller's promise.
            unsafe { std::env::set_var(name, value) };
        }
    }
}

/// Adds `variables` to the line of a launcher that would not pass them to other hosts.
pub fn forward(command: &mut Vec<OsString>, variables: &[(String, OsString)]) {
    let (Some(start), Some(kind)) = (position(command), kind(command)) else {
        return;
    };
    let places: Vec<_> = match kind {
        Kind::Hydra
            if !has_option(command, &["-genvnone", "-genvlist", "-envnone", "-envlist"]) =>
        {
            return;
        }
        Kind::Hydra | Kind::Platform => vec![start + 1],
        Kind::MpirunRsh => Vec::from_iter(after_hosts(command)),
        Kind::OpenMpi => (start..command.len())
            .filter(|&word| word == start || command[word] == ":")
            .map(|word| word + 1)
            .collect(),
    };
    let words_for = |(name, value): &(String, OsString)| {
        let joined = |value: &OsStr| OsString::from_iter([name.as_ref(), "=".as_ref(), value]);
        match kind {
            Kind::Hydra => vec!["-genv".into(), name.into(), value.clone()],
            _ if name.starts_with("I_MPI_") => Vec::new(),
            Kind::OpenMpi => vec!["-x".into(), joined(value)],
            Kind::Platform => vec!["-e".into(), joined(value)],
            // It pastes them into a shell line.
            Kind::MpirunRsh => vec![joined(&shell::word(value))],
        }
    };
    for place in places.into_iter().rev() {
        command.splice(place..place, variables.iter().flat_map(words_for));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn both_forms_are_read_and_rewritten_after_a_launcher_only() {
        let mut command =
            words("wrap -env W 0 /opt/mpirun -genv A x=1 -n 2 -env B=y=2 ./solver -genv C");
        for setting in settings(&command) {
            let value = format!("{}:{}", setting.value.display(), setting.name);
            setting.rewrite(&mut command, value.as_ref());
        }
        assert_eq!(
            command.join(" ".as_ref()),
            "wrap -env W 0 /opt/mpirun -genv A x=1:A -n 2 -env B=y=2:B ./solver -genv C"
        );
    }

    #[test]
    fn the_fullest_host_follows_from_the_list_of_hosts() {
        for (line, least) in [
            ("-n 6 a", 6),
            ("-hosts x,y -n 5 a", 3),
            ("-f h -n 9 a", 1),
            ("-f h -ppn 4 -n 9 a", 4),
        ] {
            assert_eq!(
                ranks_on_a_host(&words(&format!("/opt/mpirun {line}"))),
                Some(least),
                "{line}"
            );
        }
    }

    #[test]
    fn each_launcher_is_read_and_given_variables_in_its_own_way() {
        #[rustfmt::skip]
        let cases = [
            ("/opt/mpirun -iface ib0 -l a -mx 2 -genvnone", "I_MPI_HYDRA_IFACE=ib0", "/opt/mpirun -iface ib0 -l a -mx 2 -genvnone"),
            ("/opt/mpirun -IB -genvnone a", "I_MPI_FABRICS_LIST=ofa", "/opt/mpirun -genv V ib* -IB -genvnone a"),
            ("/opt/orterun --mca k 1 -x P a : b", "OMPI_MCA_k=1", "/opt/orterun -x V=ib* --mca k 1 -x P a : -x V=ib* b"),
            ("/opt/mpirun -e K=1 -UDAPL a", "K=1", "/opt/mpirun -e V=ib* -e K=1 -UDAPL a"),
            ("/opt/mpirun_rsh -ssh -np 2 n1 n2 K=1 a x=y", "K=1", "/opt/mpirun_rsh -ssh -np 2 n1 n2 V='ib*' K=1 a x=y"),
            ("/opt/mpirun_rsh -np 2 --hostfile f K=1 a", "K=1", "/opt/mpirun_rsh -np 2 --hostfile f V='ib*' K=1 a"),
        ];
        for (line, setting, forwarded) in cases {
            let mut command = words(line);
            let found = settings(&command).into_iter();
            let found = found.map(|it| format!("{}={}", it.name, it.value.display()));
            assert_eq!(Vec::from_iter(found), [setting]);
            forward(&mut command, &[("V".to_owned(), "ib*".into())]);
            assert_eq!(command, words(forwarded));
        }
    }
}
