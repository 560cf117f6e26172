//! The files as other tools see them. `format-1/` must stay readable for good: never edit it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use spmd_record::{Error, Run, Writer, read, sidecar_path};
use tempfile::tempdir;

fn sample_path() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-1/sample.csv")
}

fn sample() -> Run {
    read(&sample_path()).unwrap()
}

fn create(path: &Path) -> spmd_record::Result<Writer> {
    Writer::create(path, &["memory", "touch"], sample().sidecar.unwrap())
}

fn sample_text() -> String {
    fs::read_to_string(sample_path()).unwrap()
}

fn read_text(text: &str) -> spmd_record::Result<Run> {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("run.csv"), text).unwrap();
    read(&folder.path().join("run.csv"))
}

fn file_count(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

#[test]
fn format_1_is_read() {
    let run = sample();
    assert_eq!(run.own_columns, ["memory", "touch"]);
    let [known, unknown] = &run.rows[..] else { panic!("{run:?}") };
    assert_eq!(known.label, "=made up, \"for tests\"");
    assert_eq!((known.peer, known.bytes), (Some(1), Some(8)));
    assert_eq!((known.p99_ns, known.verified), (Some(1500.25), Some(true)));
    assert_eq!(known.own["memory"], "heap");
    assert_eq!((unknown.mean_ns, unknown.verified), (None, None));
    assert!(unknown.own.is_empty());
    assert!(run.sidecar.unwrap().hosts[0].devices[0].soft_roce);
}

#[test]
fn format_1_is_written_byte_for_byte() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("copy.csv");
    let mut writer = create(&path).unwrap();
    for row in &sample().rows {
        writer.write(row).unwrap();
    }
    writer.finish().unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), sample_text());
    assert_eq!(read(&path).unwrap(), sample());
    assert_eq!(file_count(folder.path()), 2);
}

#[test]
fn a_run_in_progress_is_readable_and_unfinished() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("run.csv");
    let mut row = sample().rows.remove(0);
    let mut writer = create(&path).unwrap();
    for label in ["two\nlines", "\r\n\n\"", "format,run_id\nformat;run_id\n", "\u{feff}\u{fffd}"] {
        row.label = label.into();
        writer.write(&row).unwrap();
        assert_eq!(read(&path).unwrap().rows.last(), Some(&row));
    }
    assert!(!read(&path).unwrap().sidecar.unwrap().finished);
}

#[test]
fn neither_file_is_overwritten() {
    for existing in ["run.csv", "run.json"] {
        let folder = tempdir().unwrap();
        let existing = folder.path().join(existing);
        fs::write(&existing, "precious").unwrap();
        let error = create(&folder.path().join("run.csv")).unwrap_err();
        assert!(matches!(error, Error::Exists(path) if path == existing));
        assert_eq!(fs::read_to_string(&existing).unwrap(), "precious");
        assert_eq!(file_count(folder.path()), 1);
    }
}

#[test]
fn sidecars_are_named_after_their_csv() {
    for (csv, json) in [("a/x.csv", "a/x.json"), ("x.1", "x.1.json"), ("x.json", "x.json.json")] {
        assert_eq!(sidecar_path(Path::new(csv)), Path::new(json));
    }
}

#[test]
fn an_undeclared_column_is_refused() {
    let folder = tempdir().unwrap();
    let mut row = sample().rows.remove(0);
    row.own.insert("colour".into(), "red".into());
    let mut writer = create(&folder.path().join("run.csv")).unwrap();
    let message = writer.write(&row).unwrap_err().to_string();
    assert!(message.contains("no column colour"), "{message}");
}

#[test]
fn damaged_files_are_refused_with_the_reason() {
    let good = sample_text();
    for (text, reason) in [
        (String::new(), "not a result file"),
        (good.replace("p99_ns", "p95_ns"), "p99_ns"),
        (good.replace("\n1,", "\n2,"), "format 2"),
        (good.replace("987.500", "fast"), "line 2: \"fast\""),
        (good.replace("987.500", "\"987,500\""), "line 2: \"987,500\" in the column median_ns is ambiguous"),
        (good.replace(",10000,", ",10.000,"), "line 2: \"10.000\" in the column iterations is ambiguous"),
        (good.replace("1000.000", "1.000.000"), "in the column mean_ns is not a plain number"),
        (good.replace("1000.000", "1.000"), "line 2: its times and rate disagree a thousandfold"),
        (good.replace("987.500", "1.200"), "line 2: its times and rate disagree a thousandfold"),
        (good.replace(",8,", ",-8,"), "in the column bytes is not a whole number"),
        (good.replace("987.500", "987,500"), "line 2: it has 25 cells, but the header on line 1 has 24"),
        (good.replace(",touch", ",Bytes"), "the header on line 1 has the column bytes twice"),
        (good.replacen('\n', "\n1,half a row\n", 1), "line 2: it has 2 cells"),
        (good.clone() + "1,\"open\n1,more\n", "line 4: a quote is opened and never closed"),
        (good.clone() + "1,\"open" + &"\n".repeat(2 << 20), "line 4: a quote is opened and never closed"),
        (good.clone() + &"x".repeat(2 << 20), "line 4: it is longer than the limit"),
    ] {
        let message = read_text(&text).unwrap_err().to_string();
        assert!(message.contains("run.csv") && message.contains(reason), "{message}");
    }
}

#[test]
fn a_file_cut_at_any_byte_gives_its_whole_rows_also_before_another_file() {
    let good = sample_text();
    let [header, row, _] = good.split_inclusive('\n').collect::<Vec<_>>()[..] else { panic!() };
    let whole = sample().rows;
    for kept in 1..row.len() {
        for (next, next_rows) in [("", &[][..]), (&*good, &whole[..])] {
            let run = read_text(&[header, row, &row[..kept], next].concat()).unwrap();
            let lacks_only_its_end = kept == row.len() - 1;
            let first_rows = vec![whole[0].clone(); 1 + usize::from(lacks_only_its_end)];
            assert_eq!(run.rows, [&first_rows, next_rows].concat(), "{kept}");
            let warned =
                run.warnings.iter().map(|text| text.ends_with("line 3 is cut short, and is left out"));
            assert!(warned.eq((!lacks_only_its_end).then_some(true)), "{kept}");
        }
    }
}

#[test]
fn a_cut_line_that_a_spreadsheet_has_padded_gives_no_wrong_time() {
    let good = sample_text();
    let [header, row, _] = good.split_inclusive('\n').collect::<Vec<_>>()[..] else { panic!() };
    for kept in row.find("pingpong").unwrap()..row.find("true").unwrap() {
        let padding = ",".repeat(row[kept..].matches(',').count());
        let run = read_text(&[header, row, &row[..kept], &padding, "\r\n"].concat()).unwrap();
        assert_eq!(run.rows.iter().filter(|row| row.median_ns.is_some()).count(), 1, "{kept}");
        assert_eq!(run.rows.len() + run.warnings.len(), 2, "{kept}");
    }
}

/// The file size limit stands in for the disk. It holds for a whole process, so the test runs
/// itself again under it.
#[test]
fn a_full_disk_leaves_no_torn_row() {
    const LIMITED_FILE: &str = "SPMD_TEST_LIMITED_FILE";
    let row = sample().rows.remove(0);
    if let Some(path) = env::var_os(LIMITED_FILE) {
        let mut writer = create(path.as_ref()).unwrap();
        let error = (0..1000).find_map(|_| writer.write(&row).err()).unwrap();
        assert!(error.to_string().contains("no space left"), "{error}");
        return;
    }

    let folder = tempdir().unwrap();
    let path = folder.path().join("run.csv");
    let limited = Command::new("sh")
        .args(["-c", r#"ulimit -f 8 && exec "$0" a_full_disk"#])
        .arg(env::current_exe().unwrap())
        .env(LIMITED_FILE, &path)
        .output()
        .unwrap();
    assert!(limited.status.success(), "{limited:?}");
    let Run { rows, warnings, .. } = read(&path).unwrap();
    assert!(warnings.is_empty() && rows.len() > 1 && rows.iter().all(|read| *read == row));
}
