//! At every step of a story, who really holds a lock agrees with the servers' state beside it.

use std::collections::BTreeMap;

use locklab::{Design, Sampling};

/// The text between each `open` and the next `close`.
fn within<'a>(html: &'a str, open: &str, close: &str) -> Vec<&'a str> {
    let pieces = html.split(open).skip(1);
    pieces
        .map(|rest| rest.split(close).next().unwrap())
        .collect()
}

/// The lines of one panel, or of one section of it.
fn lines(html: &str) -> Vec<&str> {
    let items = within(html, "<dd", "</dd>").into_iter();
    items.map(|item| item.split_once('>').unwrap().1).collect()
}

/// Whether a majority of the Redis servers have one value at the key, or MySQL has the named lock.
fn is_kept(key: &str, panels: &[&str]) -> bool {
    let redis: Vec<_> = panels
        .iter()
        .filter(|panel| panel.starts_with("redis"))
        .collect();
    let mut copies: BTreeMap<&str, usize> = BTreeMap::new();
    for line in redis.iter().flat_map(|panel| lines(panel)) {
        if let Some(value) = line.strip_prefix(&format!("{key} = ")) {
            *copies
                .entry(value.rsplit_once(", ").unwrap().0)
                .or_default() += 1;
        }
    }
    copies.values().any(|count| count * 2 > redis.len())
        || panels
            .iter()
            .any(|panel| panel.contains(&format!(">{key}, held")))
}

/// Returns how many steps had a lock in Redis or a named lock to compare.
pub fn assert_truthful(page: &str) -> usize {
    let mut compared = 0;
    for story in within(page, "<section class=\"story", "</section>") {
        let rows = within(story, "<li class=\"row step", "</li>");
        let said: Vec<_> = rows
            .iter()
            .map(|row| within(row, "\"said\">", "</span>")[0])
            .collect();
        let states = within(story, "<div class=\"state\"", "<div class=\"state\"");
        assert_eq!(said.len(), states.len());
        // For each key: its last holder, and the last step after which it had the lock.
        let mut holders: BTreeMap<&str, (&str, usize)> = BTreeMap::new();
        let mut before = BTreeMap::new();
        for (step, state) in states.iter().enumerate() {
            let panels = within(state, "<h4>", "</div>");
            let locks = panels.iter().filter(|panel| panel.starts_with("locks<"));
            for lock in locks.flat_map(|panel| within(panel, "<dt>", "</dl>")) {
                let key = lock.split('<').next().unwrap();
                let is_shown = [" = ", ", held"]
                    .iter()
                    .any(|next| story.contains(&format!(">{key}{next}")));
                let Some(&holder) = within(lock, "really held by ", "<")
                    .first()
                    .filter(|_| is_shown)
                else {
                    continue;
                };
                let context = || format!("step {} of\n{}\n{state}", step + 1, said.join("\n"));
                assert_eq!(holder != "nobody", is_kept(key, &panels), "{}", context());
                if before
                    .insert(key, holder)
                    .is_some_and(|last| ![holder, "nobody", "others"].contains(&last))
                {
                    let is_told =
                        said[step].contains(key) || said[step].contains("<em class=\"tag\">fault");
                    assert!(is_told, "nothing tells of {}", context());
                }
                let is_shared = holder.contains(" and ");
                assert!(
                    !is_shared || story.contains("still holds it for"),
                    "{}",
                    context()
                );
                compared += 1;
                if holder == "nobody" || is_shared {
                    continue;
                }
                if let Some((last, since)) = holders.insert(key, (holder, step))
                    && last != holder
                    && ![last, holder].contains(&"others")
                {
                    let ends = [
                        "expires", "is lost", "evicted", "free", "release", "RELEASE", "DEL",
                        "delete", "SET", "missed",
                    ];
                    let is_told = said[since..=step]
                        .iter()
                        .any(|line| ends.iter().any(|end| line.contains(end)));
                    assert!(is_told, "nothing ends {last}'s hold before {}", context());
                }
            }
        }
    }
    compared
}

#[test]
fn under_every_fault_that_takes_a_lock_away() {
    for (strategy, faults) in [
        (
            "redisson-watchdog",
            &["clock-jump", "failover", "restart", "evict", "pause"][..],
        ),
        ("setnx", &["clock-jump", "failover", "slow"]),
        ("redlock", &["clock-jump", "restart", "evict"]),
        ("named-lock", &["drop"]),
    ] {
        for fault in faults {
            let design = Design::new("first-come").strategy(strategy).faults(fault);
            let design = design
                .set("requests", 2)
                .set("capacity", 1)
                .property("mutual-exclusion");
            let sampling = Sampling {
                stop_early: true,
                ..Sampling::of(0..10_000)
            };
            let page = design.sample(&sampling).unwrap().html(&design).unwrap();
            assert!(assert_truthful(&page) >= 3, "{strategy} under {fault}");
        }
    }
}

#[test]
fn in_a_story_about_data_whose_last_release_plays_no_part() {
    let design = Design::new("examples/coupon-lock-inside.toml")
        .faults("none")
        .seeds(200);
    assert!(assert_truthful(&design.check().unwrap().html(&design).unwrap()) >= 8);
}

#[test]
fn two_monitors_are_two_holders() {
    let design = Design::new("first-come")
        .strategy("monitor")
        .faults("none")
        .set("requests", 2);
    let design = design.property("mutual-exclusion").seeds(100);
    assert!(
        design
            .check()
            .unwrap()
            .html(&design)
            .unwrap()
            .contains("really held by A and B<")
    );
}

/// `LOCKLAB_SITE` names the folder that `locklab report` wrote.
#[test]
#[ignore = "it needs a site, which takes minutes to make"]
fn in_every_story_of_a_site() {
    let site = std::path::PathBuf::from(std::env::var("LOCKLAB_SITE").unwrap());
    let folders =
        ["stories", "lessons"].map(|folder| std::fs::read_dir(site.join(folder)).unwrap());
    let pages = folders
        .into_iter()
        .flatten()
        .map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap());
    assert!(pages.map(|page| assert_truthful(&page)).sum::<usize>() > 50);
}
