//! Lists of hosts as Slurm and pdsh write them: `node[01-08,11],gpu1`.

use std::collections::HashSet;

const MOST_HOSTS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hosts(pub Vec<String>);

fn too_many() -> String {
    format!("it names more than {MOST_HOSTS} hosts; check them in parts")
}

/// Blanks and line ends part names too, and a name that comes again is dropped, so a host file will do.
pub fn expand(list: &str) -> Result<Hosts, String> {
    let mut is_inside = false;
    let parts = |character: char| {
        is_inside = character == '[' || is_inside && character != ']';
        !is_inside && (character == ',' || character == '\u{feff}' || character.is_whitespace())
    };
    let lines = list
        .lines()
        .map(|line| line.split('#').next().unwrap_or_default());
    let (list, mut hosts, mut seen) = (Vec::from_iter(lines).join(" "), Vec::new(), HashSet::new());
    for item in list.split(parts).filter(|item| !item.is_empty()) {
        if item.starts_with('-') {
            return Err(format!(
                "{item:?} is no host, for ssh would take it for an option"
            ));
        }
        hosts.extend(
            expand_one(item)?
                .into_iter()
                .filter(|it| seen.insert(it.clone())),
        );
        if hosts.len() > MOST_HOSTS {
            return Err(too_many());
        }
    }
    match hosts.is_empty() {
        true => Err("it names no host".to_owned()),
        false => Ok(Hosts(hosts)),
    }
}

fn expand_one(item: &str) -> Result<Vec<String>, String> {
    let bad = || format!("{item:?} has a range that is not such as [1-8] or [01-04,07]");
    let (mut names, mut rest) = (vec![String::new()], item);
    while let Some((before, after)) = rest.split_once('[') {
        let (ranges, after) = after.split_once(']').ok_or_else(bad)?;
        let mut numbers = Vec::new();
        for range in ranges.split(',').map(str::trim) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let bounds = first.parse::<u64>().ok().zip(last.parse().ok());
            let (low, high) = bounds.filter(|(low, high)| low <= high).ok_or_else(bad)?;
            let width = first.len();
            numbers.extend(
                (low..=high)
                    .take(MOST_HOSTS + 1)
                    .map(|it| format!("{it:0width$}")),
            );
            if names.len() * numbers.len() > MOST_HOSTS {
                return Err(too_many());
            }
        }
        let longer = names
            .iter()
            .flat_map(|name| numbers.iter().map(move |it| format!("{name}{before}{it}")));
        (names, rest) = (longer.collect(), after);
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_width_and_their_order() {
        for (list, hosts) in [
            ("n[08-10,3],gpu", "n08 n09 n10 n3 gpu"),
            ("r[1-2]n[9-10]-ib", "r1n9-ib r1n10-ib r2n9-ib r2n10-ib"),
            ("\u{feff}a\r\na # the head\r\n\r\n b,\r\n", "a b"),
            ("<a>,'b'", "<a> 'b'"),
        ] {
            assert_eq!(expand(list).unwrap().0.join(" "), hosts);
        }
    }

    #[test]
    fn a_bad_or_endless_list_is_refused() {
        for (list, problem) in [
            (" ,", "no host"),
            ("n[3-1]", "a range"),
            ("n[1-", "a range"),
            ("n[a]", "a range"),
            ("a,-oProxyCommand=x", "an option"),
            ("n[1-18446744073709551615]", "more than"),
            ("[1-200][1-200]", "more than"),
        ] {
            assert!(expand(list).unwrap_err().contains(problem), "{list}");
        }
    }
}
