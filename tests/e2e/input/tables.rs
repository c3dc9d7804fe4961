//! Tables, as people and spreadsheets save them.

use super::*;

const BY_NAME: &str = "--dry-run --header -c 'x {name} {size}'";

#[test]
fn a_table_means_the_same_however_it_was_saved() {
    let sandbox = Sandbox::new();
    let clean = "name,size\na b,1\nc,2\n";
    for (flags, saved) in [
        ("--csv", clean.into()),
        ("--colsep ,", clean.into()),
        ("--csv", utf16(clean, u16::to_le_bytes)),
        ("--csv", "\u{feff}name,size\r\na b,1\r\nc,2".into()),
        ("--csv", "\n,\nname,size\n\na b,1\n , \nc,2\n,\n".into()),
        ("--csv", "\"name\",\"size\"\n\"a b\", \"1\"\n\"c\" ,2\n".into()),
        ("--csv", " Size , NAME ,,\n1, a b,,\n2,c\n".into()),
        ("--csv", "sep=;\nname;size\na b;1\nc;2\n".into()),
        ("--csv --colsep ';'", "name;size\n\"a b\";1\nc;2\n".into()),
        ("--colsep ';'", "sep=;\nname;size\na b;1\nc;2\n".into()),
        ("--colsep '|'", "name|size\na b|1\nc|2\n".into()),
        ("--colsep '\\s\\s+'", "name  size\na b   1\nc     2\n".into()),
        ("", "name\tsize\na b\t1\nc\t2\n".into()),
        ("", clean.into()),
        ("--csv", "name;size;weight\na b;1;1,5\nc;2;2,5\n".into()),
        ("--csv", "name\tsize\na b\t1\nc\t2\n".into()),
        ("", "\"name\"\t\"size\"\n\"a b\"\t\"1\"\n\"c\"\t\"2\"\n".into()),
        ("", "\"name\" \"size\"\n\"r1\" \"a b\" 1\n\"r2\" \"c\" 2\n".into()),
        ("", "\"name\" \"size\" \"note\"\n\"r\" \"a b\" 1 \"\"\n\"s\" \"c\" 2 \"x\"\n".into()),
        ("", "\"name\"\t\"size\"\t\"note\"\n\"1\"\t\"a b\"\t1\t\n\"2\"\t\"c\"\t2\t\n".into()),
        ("--colsep ,", "\"name\",\"size\"\n\"a b\",1\nc,2\n".into()),
        ("--csv", format!("Sizes by name, 5\" disks\n\n{clean}").into()),
        ("", format!("# Exported: today\n# name,size\n{clean}").into()),
        ("", "##version=1\n#name\tsize\na b\t1\nc\t2\n".into()),
        ("--csv", format!("[Header],\nDate,today\nsize,name\n,\n[Data],\n{clean}").into()),
        ("--csv", "name,size\ra b,1\rc,2\r".into()),
        ("--csv", "name,size,note\ra b,1,\"x\ny\"\rc,2,\r\n".into()),
    ] {
        let output = submit(&sandbox, &format!("{BY_NAME} {flags}"), &saved);
        assert_eq!(printed(output), "x 'a b' 1\nx c 2\n", "{flags} {}", text(&saved));
    }
}

#[test]
fn a_quoted_cell_keeps_its_commas_quotes_spaces_and_newlines() {
    let table = "\" a, \"\"b\"\"\r\nc\",5\" disk\n";
    let output = submit(&Sandbox::new(), "--csv -c 'printf [%s] {1} {2}'", table);
    assert_eq!(printed(output), "[ a, \"b\"\nc][5\" disk]");
}

#[test]
fn a_table_that_would_be_misread_is_refused_with_the_cause() {
    let sandbox = Sandbox::new();
    for (flags, table, cause) in [
        ("--colsep ,", "name;size\na;1\n", "only one column, `name;size`"),
        ("--colsep ,", "sep=;\nname;size\na;1\n", "names another separator"),
        ("--csv", "Report\nname,bytes\na,1\n", "the first has `Report`"),
        ("--csv", "Report\nsize,name\nname,size\na,1\n", "line 2: the header could be this line"),
        ("--csv", "[Data],\nname,size\na,1\n[More],\n", "line 4: another section"),
        ("--csv", "\"name\",\"size\"\n\"a\",1,5\n", "line 2: the row has 3 cells"),
        ("--csv", "nmae,size\na,1\n", "`{name}` names no column"),
        ("--csv", "name,size,name\na,1,b\n", "two columns `name`"),
        ("--csv", "name,size\na,1\nb\n", "table, line 3: the row has 1 cell"),
        ("--csv", "name,size\na,1\nb,c,2\n", "line 3: the row has 3 cells"),
        ("--csv", "name,size\na,1\n\"b,2\nc,3\n", "line 3: a quoted cell is never closed"),
        ("--csv", "name,size\n\"a\"b,1\n", "line 2: a quoted cell has text after"),
        ("--colsep ,", "name,size\n\"a,b\",1\n", "--csv"),
    ] {
        sandbox.save("table", table);
        assert_refused(submit(&sandbox, &format!("{BY_NAME} {flags} :::: table"), ""), cause);
    }
    let short = submit(&sandbox, "--colsep , -c 'touch {2}'", "a;b\n");
    assert_refused(short, "line 1: the template uses column 2, but the row has only 1");
    assert_refused(submit(&sandbox, "--header -c 'x {1}'", "name,size\na,1\n"), "--colsep ','");
    assert_eq!(printed(submit(&sandbox, "--dry-run --csv --header -c x", "\"a,b\"\nc\n")), "x c\n");
}

#[test]
fn an_uneven_row_never_shifts_the_columns_of_the_next_source() {
    let sandbox = Sandbox::new();
    sandbox.save("ragged", "a,1\nb\n");
    for next in ["::: X", ":::+ X Y"] {
        let output =
            submit(&sandbox, &format!("--csv -c 'echo {{1}} {{2}}' :::: ragged {next}"), "");
        assert_refused(output, "ragged, line 2: the row has 1 cell, but the first has 2");
    }
    sandbox.save("padded", "name,size,\na,1,,\nb,2\n");
    let output =
        submit(&sandbox, "--dry-run --csv --header -c 'x {name} {m}' :::: padded ::: m X", "");
    assert_eq!(printed(output), "x a X\nx b X\n");
}

#[test]
fn only_lines_above_a_header_that_must_be_there_are_skipped_and_never_in_silence() {
    let sandbox = Sandbox::new();
    let titled = checked(&submit(&sandbox, BY_NAME, "Report\nname,size\na,1\n"), 0);
    assert_eq!(titled.says("line 2 is the header").stdout, "x a 1\n");
    sandbox.save("words", "word\na\nmode\nb\n");
    let output = submit(&sandbox, "--dry-run --header -c 'x {1} {mode}' :::: words -", "mode\nm\n");
    assert_eq!(printed(output), "x a m\nx mode m\nx b m\n");
}

#[test]
fn a_row_of_data_that_holds_a_missing_name_is_not_taken_for_the_header() {
    let sandbox = Sandbox::new();
    let read = |table: &str| submit(&sandbox, "--dry-run --header -c 'x {file}'", table);
    assert_refused(read("id,kind\n1,dir\n2,file\n3,link\n"), "the first has `id`, `kind`");
    assert_refused(read("kind\ndir\nfile\nlink\n"), "`{file}` names no column");
    for titled in ["Report\nfile\na\n", "Report,\nid,file\n1,a\n", "May, 3\n\nid,file\n1,a\n"] {
        assert_eq!(printed(read(titled)), "x a\n");
    }
}
