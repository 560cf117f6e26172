//! The page of a profile.

mod support;

use support::*;

/// As the runtime wrote it.
const SAMPLE: &str = include_str!("../../record/tests/format-1/profile.csv");

fn page(text: &str) -> String {
    let folder = Folder::new();
    folder.write("p.csv", text);
    folder.page("p.csv")
}

#[test]
fn the_top_call_and_the_slow_rank_are_named_and_drawn() {
    let page = page(SAMPLE);
    assert_has(
        &page,
        &[
            "p.csv: allreduce at ",
            "slow_rank.rs:14 takes",
            "The slowest rank is 2.",
            "id=\"profile-time\"",
            "outside the runtime",
        ],
    );
}

#[test]
fn a_profile_that_was_saved_again_gives_the_same_page() {
    let (header, rows) = SAMPLE.split_once('\n').unwrap();
    let in_german = |line: &str| {
        let cells = line
            .split(',')
            .map(|cell| if cell.parse::<f64>().is_ok() { cell.replace('.', ",") } else { cell.into() });
        Vec::from_iter(cells).join(";") + "\r\n"
    };
    let rows = String::from_iter(rows.lines().rev().map(in_german));
    assert!(
        page(&format!("\u{feff}My job\r\n{}{rows};;;;\r\n", in_german(&header.to_uppercase())))
            == page(SAMPLE)
    );
}

#[test]
fn a_site_stays_text_and_damage_is_named() {
    assert!(!page(&SAMPLE.replace("slow_rank", "<script>")).contains("<script>"));
    let folder = Folder::new();
    folder.write("p.csv", format!("{SAMPLE}a.rs:1,send,2,2,8,0.1"));
    folder.report("html p.csv").assert(2, &["p.csv", "line 6: mean_s ''"]);
    folder.write("p.csv", SAMPLE);
    folder.report("compare p.csv p.csv").assert(2, &["no measurements"]);
}
