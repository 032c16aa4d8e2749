//! Reading sparse matrices.

use std::io::Write;

use graphshot_ir::sparse::{Matrix, Pattern};
use graphshot_ir::{Tensor, files};

fn dense(Matrix { pattern, values }: Matrix) -> Vec<Vec<f64>> {
    let ([rows, columns], values) = (pattern.shape(), values.to_f64());
    let mut dense = vec![vec![0.0; columns]; rows];
    for (row, entry) in (0..rows).flat_map(|row| pattern.row(row).map(move |entry| (row, entry))) {
        dense[row][pattern.indices()[entry] as usize] += values[entry];
    }
    dense
}

fn read(name: &str, contents: &[u8], transpose: bool) -> Result<Vec<Vec<f64>>, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), contents).unwrap();
    Matrix::read(&folder.path().join(name), transpose).map(dense)
}

fn market(text: &str) -> Result<Vec<Vec<f64>>, String> {
    read("a.mtx", format!("%%MatrixMarket matrix coordinate {text}").as_bytes(), false)
}

#[test]
fn matrix_market() {
    let general = "real general\r\n% note\r\n\r\n2 3 3\r\n2 3 1.5\r\n1 1 -2e0\r\n2 3 1";
    assert_eq!(market(general).unwrap(), [[-2.0, 0.0, 0.0], [0.0, 0.0, 2.5]]);
    assert_eq!(market("Pattern Symmetric\n2 2 2\n2 1\n2 2\n").unwrap(), [[0.0, 1.0], [1.0, 1.0]]);
    assert_eq!(
        market("integer skew-symmetric\n2 2 1\n2 1 4\n").unwrap(),
        [[0.0, -4.0], [4.0, 0.0]]
    );
    assert_eq!(market("real general\n1 1 0\n").unwrap(), [[0.0]]);
    assert_eq!(market("unsigned-integer general\r1 1 1\r1 1 7\r").unwrap(), [[7.0]]);
    assert_eq!(market("real general\n1 2 2\n1 1 1.5D+01\n1 2 -2d-1").unwrap(), [[15.0, -0.2]]);
}

#[test]
fn a_list_of_edges_may_be_gzipped_and_transposed() {
    let text = b"# Directed graph \xe9\n# FromNodeId\tToNodeId\n0\t2\n1 0 1217567877\n0,2\n";
    assert_eq!(read("a.txt", text, false).unwrap(), [[0.0, 0.0, 2.0], [1.0, 0.0, 0.0], [0.0; 3]]);
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(text).unwrap();
    let zipped = zipped.finish().unwrap();
    assert_eq!(
        read("a.txt.gz", &zipped, true).unwrap(),
        [[0.0, 1.0, 0.0], [0.0; 3], [2.0, 0.0, 0.0]]
    );
    assert!(read("a.txt.gz", &zipped[..zipped.len() - 9], true).is_err());
}

#[test]
fn a_list_of_edges_may_come_from_a_spreadsheet() {
    for text in [
        "\u{feff}0 1\r\n\r\n1\t1\r\n",
        "\u{feff}# Knoten\n  0  1\n1 1",
        "source,target,weight\n0, 1,7\n1,1,\n",
        "\"Von\";\"Nach\"\r\n\"0\";\"1\"\r\n1;1\r\n",
        "FromNodeId\tToNodeId\n0\t1\n1\t1\n",
    ] {
        assert_eq!(read("é.CSV", text.as_bytes(), false).unwrap(), [[0.0, 1.0]; 2], "{text}");
    }
    let marked = "\u{feff}%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 2";
    assert_eq!(read("a", marked.as_bytes(), false).unwrap(), [[2.0]]);
}

/// The edges 0 → 1, 0 → 2 and 2 → 1, and the notices that reading them gives.
#[track_caller]
fn notices_of_three_edges(text: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let matrix = Matrix::read(file.path(), false).unwrap_or_else(|why| panic!("{text:?}: {why}"));
    let notices = matrix.pattern.notices().join("\n");
    assert_eq!(dense(matrix), [[0.0, 1.0, 1.0], [0.0; 3], [0.0, 1.0, 0.0]], "{text:?}");
    notices
}

#[test]
fn a_header_picks_the_columns_and_nodes_may_be_floats() {
    for text in [
        "0 1\r0 2\r2 1\r",
        "target,source\n1,0\n2,0\n1,2\n",
        "to from\n1 0\n2 0\n1 2\n",
        ",source,target\n0,0,1\n1,0,2\n2,2,1\n",
        "\ttarget\tsource\n0\t1\t0\n1\t2\t0\n2\t1\t2\n",
        "\"\";\"from\";\"to\"\n\"1\";0;1\n\"2\";0;2\n\"3\";2;1\n",
        "Label,Source Node,Target Node\n\"a, b\",0,1\nNew York,0,2\n,2,1\n",
        "source_name,source_id,target_id\na,0,1\na,0,2\nc,2,1\n",
        "Links\n\nsource;target\n0;1\n;\n0;2\n2;1\n;\n",
        "# target source\n1.0e+00 0.0e+00\n2.0e+00 0.0e+00\n1.0e+00 2.0e+00\n",
        "# Pages that link from one to another\n0.0,1.0\n0.0,2.0\n2.0,1.0\n",
        "# label source target\n- 0 1\n- 0 2\n- 2 1\n",
        "colour,from,to\nred,0,1\n#fff,0,2\n# a note\n#abc,2,1\n",
        "0 1 {}\n0 2 {}\n2 1 {}\n",
        "0 1 \"a\n0 2\n2 1\n",
    ] {
        assert_eq!(notices_of_three_edges(text), "", "{text:?}");
    }
}

#[test]
fn what_is_left_out_is_said() {
    for (text, notice) in [
        ("weight,source,target\n7,0,1\n8,0,2\n9,2,1\n", "column `weight` is ignored"),
        ("Id,Source,Target,Weight\n0,0,1,1\n1,0,2,1\n2,2,1,1\n", "columns `Id`, `Weight` are"),
        ("0 1 1\n0 2 2\n2 1 1\n", "column 3 is ignored"),
        ("0 1\t5\n0 2\t5\n2 1\t5\n", "column 3 is ignored"),
        ("0 1 {'weight': 3, 'a': \"b\"}\n0 2 {}\n2 1 {}\n", "ignored, and each edge counts as 1"),
        ("Von;Nach;Gewicht\n0;1;0,5\n0;2;1,5\n2;1;2\n", "column `Gewicht` is ignored"),
        ("from to\n0 1 1\n0 2 2\n2 1 1\n", "column 3 is ignored"),
        ("from to\n1 0 1\n2 0 2\n3 2 1\n", "taken for row names"),
        ("\"to\" \"from\"\n\"x\" 1 0\n\"y z\" 2 0\n\"w\" 1 2\n", "taken for row names"),
        ("\"V1\" \"V2\"\n\"1\" 0 1\n\"2\" 0 2\n\"3\" 2 1\n", "taken for row names"),
        (",0,1\n0,0,1\n1,0,2\n2,2,1\n", "line 1, `,0,1`, is taken for a header"),
        (",Unnamed: 0,u,v\n0,0,0,1\n1,1,0,2\n2,2,2,1\n", "is taken for a header"),
        ("# Format: source target\n0 1 7\n0 2 7\n2 1 7\n", "column 3 is ignored"),
        ("O l\n0 1\n0 2\n2 1\n", "line 1, `O l`, is taken for a header"),
    ] {
        let notices = notices_of_three_edges(text);
        assert!(notices.contains(notice), "{text:?}: {notices}");
    }
}

#[test]
fn weights_are_not_mistaken_for_nodes() {
    let cycle = [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0], [1.0, 0.0, 0.0]];
    for text in [
        "0 1 5\n1 2 7\n2 0 9\n",
        "0 1 1.0\n1 2 2.0\n2 0 1.0\n",
        "0 1 1217567877\n1 2\n2 0\n",
        "u,v,weight\n0,1,1\n1,2,2\n2,0,1\n",
        "source target cost\n0 1 1\n1 2 2\n2 0 1\n",
    ] {
        assert_eq!(read("a.txt", text.as_bytes(), false).unwrap(), cycle, "{text:?}");
    }
}

#[test]
fn other_forms_of_a_graph_are_refused_with_their_cause() {
    let long_rows = format!("{0}\n{0}\n", "12 ".repeat(30_000));
    for (text, cause) in [
        ("0,0,1\n1,0,2\n2,2,1\n3,2,0\n", "a row's name or an id"),
        ("\"1\" 0 1\n\"2\" 0 2\n\"3\" 2 1\n", "a row's name or an id"),
        ("id,u,v\n0,5,70\n1,5,80\n2,6,5\n", "a row's name or an id"),
        ("u v\n1 5 70\n2 5 80\n3 6 5\n", "a row's name or an id"),
        ("0 0 2\n1 2 1\n", "transposed"),
        ("0,0,900,7,3\n1,2,1,4,4\n", "transposed"),
        ("0.0e+00 0.0e+00 2.0e+00 2.0e+00\n1.0e+00 2.0e+00 1.0e+00 0.0e+00\n", "transposed"),
        (",0,1,2\n0,0,0,2\n1,1,2,1\n", "transposed"),
        ("\"V1\" \"V2\" \"V3\"\n\"1\" 0 0 2\n\"2\" 1 2 1\n", "transposed"),
        ("\t0\t1\n0\t0\t1\n1\t0\t2\n2\t2\t1\n", "under a header of numbers"),
        ("0,1\n#DIV/0!,2\n", "line 2: expected the number of a node, found `#DIV/0!`"),
        (&long_rows, "each needs a line of its own"),
        ("0 1 2 3\n1 2\n2 0 3\n3 0\n", "an adjacency list"),
        ("0 1 2\n1 2\n2\n", "line 3: expected the number of a node, but the line ends; an adj"),
        ("0 1 2\n1 2 3\n2 3 0\n3 0 1\n", "an adjacency list"),
        ("0 1 0\n1 0 1\n0 1 0\n", "a dense adjacency matrix"),
        ("0-1\n1 2\n", "line 1: expected the number of a node, found `0-1`"),
        ("0\u{a0}1\n1 2\n", "line 1: expected the number of a node"),
        ("0x,1x\n1,2\n", "line 1: expected the number of a node, found `0x`"),
        ("O1\n1 2\n", "line 1: expected the number of a node, found `O1`"),
        ("NA,NA\n1,2\n", "line 1: expected the number of a node, found `NA`"),
        ("? ?\n1 2\n", "line 1: expected the number of a node, found `?`"),
    ] {
        let message = read("a.txt", text.as_bytes(), false).expect_err(text);
        assert!(message.contains(cause), "{text:.60}: {message}");
    }
}

#[test]
fn a_malformed_file_names_its_line() {
    let cases = [
        (market("complex general\n"), "line 1: the entries are `complex`"),
        (market("real symmetric\n%\n2 3 0\n"), "line 3: a symmetric matrix must be square"),
        (market("real general\n2 2 2\n1 1 1\n3 1 1\n"), "line 4: a row is from 1 to 2, not 3"),
        (market("real general\n2 2 1\n1 0 1\n"), "line 3: a column is from 1 to 2, not 0"),
        (market("real general\n2 2 1\n1 1 x\n"), "line 3: expected a value, found `x`"),
        (market("real general\n2 2 2\n1 1 1\n"), "line 4: the file ends after 1 of its 2"),
        (market("pattern general\n2 2 1\n1 1\n2 2\n"), "line 4: there are more entries"),
        (market("real skew-symmetric\n2 2 1\n1 1 3\n"), "line 3: a skew-symmetric matrix has no"),
        (market("real general\n99999999999 2 0\n"), "line 2: a matrix has at most"),
        (read("a.mtx", b"2 2 1\n", false), "line 1: expected a banner"),
        (read("a.txt", b"0 1\n# c\n1 -1\n", false), "line 3: expected the number of a node"),
        (read("a.txt", b"0 1\n7\n", false), "line 2: expected the number of a node, but"),
        (read("a.txt", b"0 99999999999\n", false), "line 1: nodes are numbered below"),
        (read("A.MTX", b"2 2 1\n", false), "line 1: expected a banner"),
        (read("a.txt", b"0 1\r1 2\r\n\r2 x", false), "line 4: expected the number of a node"),
        (read("a.csv", b"0,,2\n", false), "line 1: expected the number of a node, found ``"),
        (read("a.csv", b"Id,Source,Sink\n0,5,7\n", false), "`Source` is column 2"),
        (read("a.csv", b"weight,a,b\n1,5,7\n", false), "`weight` is column 1"),
        (read("a.txt", b"0 1.5\n", false), "line 1: expected the number of a node, found `1.5`"),
        (read("a.txt", b"0 1.23457e+06\n", false), "has lost the last digits"),
        (read("a.csv", b"\"1,234\",5\n", false), "found `1,234`"),
        (read("a.csv", b"a,b\nc,d\n", false), "line 2: expected the number of a node"),
        (read("a.txt", b"\xff\xfe0\0 \x001\0", false), "UTF-16"),
        (read("a.txt", b"0 200000000\n", false), "too many for 1 entries"),
        (market("real general\n2 200000000 0\n"), "too many for 0 entries"),
        (read("a.txt", b"", false), "before its first edge"),
        (read("a.npz", b"0 1\n", false), "no .npz file"),
    ];
    for (result, expected) in cases {
        let message = result.unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn scipy_formats() {
    let read = |format: &str, names: [&str; 2], first: &[i32], second: &[i32]| {
        let members = [
            ("format", Tensor::vector(format.as_bytes().to_vec())),
            ("shape", Tensor::vector(vec![2i64, 2])),
            ("data", Tensor::vector(vec![5f32, 6.0, 7.0])),
            (names[0], Tensor::vector(first.to_vec())),
            (names[1], Tensor::vector(second.to_vec())),
        ];
        let folder = tempfile::tempdir().unwrap();
        files::write(&folder.path().join("a.npz"), &members.map(|(name, x)| (name.into(), x)))
            .unwrap();
        Matrix::read(&folder.path().join("a.npz"), false).map(dense)
    };
    let (compressed, listed) = (["indptr", "indices"], ["row", "col"]);
    assert_eq!(read("csr", compressed, &[0, 2, 3], &[1, 0, 1]).unwrap(), [[6.0, 5.0], [0.0, 7.0]]);
    assert_eq!(read("csc", compressed, &[0, 2, 3], &[1, 0, 1]).unwrap(), [[6.0, 0.0], [5.0, 7.0]]);
    assert_eq!(read("coo", listed, &[1, 0, 1], &[0, 1, 0]).unwrap(), [[0.0, 6.0], [12.0, 0.0]]);
    assert!(
        read("coo", listed, &[1, 2, 1], &[0, 1, 0])
            .unwrap_err()
            .contains("entry 1 has the index 2")
    );
    assert!(read("csr", compressed, &[0, 1, 2], &[1, 0]).unwrap_err().contains("3 values, but 2"));
    assert!(read("dia", listed, &[], &[]).unwrap_err().contains(".tocsr()"));
}

#[test]
fn inconsistent_rows_are_refused() {
    let refusal =
        |offsets: &[i64], indices: &[i64]| Pattern::new([2, 3], offsets, indices).unwrap_err();
    assert!(refusal(&[0, 1], &[0]).contains("2 rows need 3 offsets"));
    assert!(refusal(&[0, 1, 3], &[0, 1]).contains("from 0 to 3"));
    assert!(refusal(&[0, 3, 2], &[0, 1]).contains("row 1 ends before it starts"));
    assert!(refusal(&[0, 1, 2], &[0, 3]).contains("entry 1 has the index 3"));
    assert!(refusal(&[0, 1, 2], &[-1, 0]).contains("entry 0 has the index -1"));
}
