//! Real files, as spreadsheets, pandas and `cat` leave them, against the clean ones.

mod support;

use spmd_harness::skip;
use support::{Folder, PROGRAMS, assert_has, real};

/// Rewrites each line, given its index and cells.
fn reshape(csv: &str, separator: &str, change: impl Fn(usize, Vec<String>) -> Vec<String>) -> String {
    let lines = csv.lines().map(|line| line.split(',').map(String::from).collect());
    lines.enumerate().map(|(index, cells)| change(index, cells).join(separator) + "\n").collect()
}

fn each_cell(csv: &str, separator: &str, change: impl Fn(&str) -> String) -> String {
    reshape(csv, separator, |_, cells| cells.iter().map(|cell| change(cell)).collect())
}

fn indexed(csv: &str, name: &str) -> String {
    let first = |index: usize| index.checked_sub(1).map_or(name.into(), |row| row.to_string());
    reshape(csv, ",", |index, cells| [vec![first(index)], cells].concat())
}

fn as_a_spreadsheet_shows(cell: &str) -> String {
    match cell.parse::<f64>() {
        Ok(number) => number.to_string().replace('.', ","),
        Err(_) => cell.replace("true", "WAHR").replace("false", "FALSCH"),
    }
}

type Form = (&'static str, fn(&str) -> String);

const FORMS: [Form; 23] = [
    ("BOM", |csv| format!("\u{feff}{csv}")),
    ("CRLF", |csv| csv.replace('\n', "\r\n")),
    ("CR", |csv| csv.replace('\n', "\r")),
    ("semicolons and points", |csv| csv.replace(',', ";")),
    ("semicolons and commas", |csv| csv.replace(',', ";").replace('.', ",")),
    ("tabs", |csv| csv.replace(',', "\t")),
    ("quoted decimal commas", |csv| each_cell(csv, ",", |cell| format!("\"{}\"", cell.replace('.', ",")))),
    ("capitals", |csv| csv.to_uppercase()),
    ("TRUE", |csv| csv.replace("true", "TRUE").replace("false", "False")),
    ("spaces", |csv| csv.replace(',', ", ")),
    ("reversed columns", |csv| reshape(csv, ",", |_, cells| cells.into_iter().rev().collect())),
    ("extra columns", |csv| {
        reshape(csv, ",", |n, cells| [cells, vec![format!("\"note, {n}\""), String::new()]].concat())
    }),
    ("an unnamed index", |csv| indexed(csv, "")),
    ("an index saved twice", |csv| indexed(&indexed(csv, "Unnamed: 0"), "")),
    ("whole numbers as floats", |csv| {
        each_cell(csv, ",", |cell| cell.parse::<u64>().map_or(cell.into(), |n| format!("{n}.0")))
    }),
    ("NaN in empty cells", |csv| {
        each_cell(csv, ",", |cell| if cell.is_empty() { "NaN" } else { cell }.into())
    }),
    ("empty rows", |csv| csv.replace('\n', "\n\n,,,\n")),
    ("a title", |csv| format!("Before the 5\" update; node 7,,\nsep=,\n\n{csv}")),
    ("no empty cells at line ends", |csv| {
        csv.lines().map(|line| line.trim_end_matches(',').to_owned() + "\n").collect()
    }),
    ("sorted rows", |csv| {
        let mut lines = Vec::from_iter(csv.split_inclusive('\n'));
        lines[1..].sort_by_key(|line| line.split(',').nth(16));
        lines.concat()
    }),
    ("the same run twice", |csv| csv.repeat(2)),
    ("a German spreadsheet", |csv| {
        format!("\u{feff}Messung;;;\n{}", each_cell(csv, ";", as_a_spreadsheet_shows)).replace('\n', "\r\n")
    }),
    ("a parsed time", |csv| {
        each_cell(csv, ",", |cell| {
            if cell.contains(':') { cell.replace('T', " ").replace('Z', "+00:00") } else { cell.into() }
        })
    }),
];

fn page_of(content: impl AsRef<[u8]>) -> String {
    let folder = Folder::new();
    folder.write("run.csv", content);
    folder.page("run.csv")
}

/// The rest names the files.
fn up_to_the_runs(page: &str) -> String {
    page.split("id=\"runs\"").next().unwrap().into()
}

fn figures(page: &str) -> &str {
    &page[page.find("<figure").unwrap()..]
}

#[test]
fn every_form_of_every_programs_file_gives_the_same_page() {
    for program in PROGRAMS {
        let csv = real(&format!("{program}.csv"));
        let clean = page_of(&csv);
        assert_has(&clean, &["<svg"]);
        for (name, form) in FORMS {
            let page = page_of(form(&csv));
            // Hosts and run ids are shown as they are written.
            let is_same = if name == "capitals" { page.eq_ignore_ascii_case(&clean) } else { page == clean };
            assert!(is_same, "{program} with {name}");
        }
        let utf16 = Vec::from_iter(format!("\u{feff}{csv}").encode_utf16().flat_map(u16::to_le_bytes));
        assert!(page_of(utf16) == clean, "{program} in UTF-16");
    }
}

#[test]
fn files_joined_with_cat_match_their_folder_without_sidecars() {
    let folder = Folder::new();
    let mut joined = String::new();
    for (program, form) in PROGRAMS.iter().zip([0, 0, 4, 1, 10, 12, 5, 3, 4]) {
        let csv = real(&format!("{program}.csv"));
        joined += &FORMS[form].1(&csv);
        folder.write(&format!("bare/{program}.csv"), csv);
    }
    let apart = up_to_the_runs(&folder.page("bare"));
    assert!(up_to_the_runs(&page_of(joined)) == apart);
    assert!(figures(&up_to_the_runs(&folder.page("\"$runs\""))) == figures(&apart), "with sidecars");
}

#[test]
fn the_manuals_pandas_example_runs_and_what_pandas_saves_matches() {
    let folder = Folder::new();
    let found =
        folder.shell("for p in python3 /usr/bin/python3; do $p -c 'import pandas' && echo $p && break; done");
    if found.stdout.is_empty() {
        return skip("there is no pandas: run `launch/packages report`");
    }
    let manual = include_str!("../../../docs/results.md");
    let example = manual.split_once("```python\n").unwrap().1.split_once("```").unwrap().0;
    let saves =
        "runs.to_csv('plain.csv')\nruns.to_csv('german.csv', sep=';', decimal=',', encoding='utf-8-sig')";
    folder.write("example.py", format!("{example}{saves}"));
    let script = format!("mkdir results; cp \"$runs\"/*.csv results; {} example.py", found.stdout.trim());
    folder.shell(&script).assert(0, &["1048576"]);
    for saved in ["plain.csv", "german.csv"] {
        assert!(up_to_the_runs(&folder.page(saved)) == up_to_the_runs(&folder.page("results")), "{saved}");
    }
}

#[test]
fn a_cut_off_last_line_is_reported_and_the_rest_is_used() {
    let (folder, csv) = (Folder::new(), real("pingpong.csv"));
    folder.write("cut.csv", &csv[..csv.len() - 60]);
    let warning = format!("cut.csv: line {} is cut short", csv.lines().count());
    folder.report("html cut.csv").assert(0, &[&warning]);
    let page = folder.read("report.html");
    assert_has(&page, &[&warning]);
    let rest = page_of(&csv[..=csv.trim_end().rfind('\n').unwrap()]);
    assert!(up_to_the_runs(figures(&page)) == up_to_the_runs(figures(&rest)));
}

#[test]
fn a_missing_last_line_end_loses_no_row() {
    for program in PROGRAMS {
        let csv = real(&format!("{program}.csv"));
        assert!(figures(&page_of(csv.trim_end())) == figures(&page_of(&csv)), "{program}");
    }
}

#[test]
fn what_is_ambiguous_or_newer_is_refused_with_file_line_and_cause() {
    let csv = real("testalign.csv");
    let with = |column: &str, value: &str| {
        let place = csv.lines().next().unwrap().split(',').position(|name| name == column).unwrap();
        reshape(&csv, ";", |index, mut cells| {
            if index == 2 {
                cells[place] = value.into();
            }
            cells
        })
    };
    for (column, value, cause) in [
        ("format", "2", "format 2 is newer"),
        ("median_ns", "1,234", "is ambiguous"),
        ("bytes", "32.768", "is ambiguous"),
        ("alignment", "1.5", "not a whole number"),
        ("alignment", "1.000", "is ambiguous"),
        ("alignment", "", "alignment is empty or missing"),
        ("median_ns", "-5", "can't have been measured"),
        ("median_ns", "1e300", "can't have been measured"),
        ("peer", "2", "no rank 2 among 2"),
        ("ranks", "4", "another program or ranks"),
        ("ranks", "99999999999", "is above the limit"),
        ("verified", "perhaps", "neither true nor false"),
    ] {
        let folder = Folder::new();
        folder.write("bad.csv", with(column, value));
        folder.report("html .").assert(2, &["bad.csv: line 3: ", cause]);
        assert_eq!(folder.shell("ls -A").stdout, "bad.csv\n");
    }
}

#[test]
fn foreign_files_are_passed_over_in_a_folder_and_refused_by_name() {
    let folder = Folder::new();
    folder.write("a/run.csv", real("pingpong.csv"));
    folder.write("a/run.json", "{");
    folder.write("a/prices.csv", "fruit,price\napple,3\n");
    folder.write("b/killed.csv", real("pingpong.csv").split_inclusive('\n').next().unwrap());
    folder.report("html a").assert(0, &["prices.csv: not a result file", "run.json: ", "used without it"]);
    folder.report("html a/prices.csv").assert(2, &["not a result file"]);
    folder.write("a/run.log", "done\n");
    folder.report("html a/run.*").assert(0, &["run.log: not a result file"]);
    folder.report("html b").assert(2, &["killed.csv has no rows", "no measurements in b"]);
    folder.report("html absent").assert(2, &["cannot read absent"]);
}

#[test]
fn endless_and_oversized_input_is_refused_unread() {
    let folder = Folder::new();
    folder.shell("truncate -s 5G huge.csv; \"$report\" html .").assert(2, &["huge.csv", "limit of 4 GiB"]);
    folder.report("html /dev/zero").assert(2, &["not a result file"]);
    folder.report("html <(yes)").assert(2, &["not a result file"]);
    folder.report("html <(cat \"$runs/putget.csv\" /dev/zero)").assert(2, &["limit of 1 MiB"]);
}
