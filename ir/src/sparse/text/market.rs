//! Matrix Market's coordinate format.

use std::num::ParseFloatError;
use std::str::FromStr;

use super::{Lines, Parsed};
use crate::infer::require;
use crate::sparse::{Entry, Matrix, check_density, check_entries, check_shape};

pub(super) const BANNER: &str = "%%matrixmarket";

/// A float, whose exponent may be Fortran's, as in `1.0D+00`.
struct Real(f64);

impl FromStr for Real {
    type Err = ParseFloatError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().or_else(|_| text.replace(['D', 'd'], "e").parse()).map(Self)
    }
}

fn field<'a, T: FromStr>(fields: &mut impl Iterator<Item = &'a str>, wanted: &str) -> Parsed<T> {
    let text = fields.next().ok_or_else(|| format!("expected {wanted}, but the line ends"))?;
    text.parse().map_err(|_| format!("expected {wanted}, found `{text:.40}`"))
}

pub(super) fn read(banner: &str, lines: &mut Lines) -> Parsed<Matrix> {
    let [BANNER, "matrix", layout, kind, symmetry] = Vec::from_iter(banner.split_whitespace())[..]
    else {
        return Err(
            "expected a banner such as `%%MatrixMarket matrix coordinate real general`".into()
        );
    };
    require!(layout == "coordinate", "the format is `{layout}`, and only `coordinate` is sparse");
    let is_known = ["real", "double", "integer", "unsigned-integer", "pattern"].contains(&kind);
    require!(is_known, "the entries are `{kind}`, not real, integer or pattern");
    let mirror = match symmetry {
        "general" => None,
        "symmetric" | "hermitian" => Some(1.0),
        "skew-symmetric" => Some(-1.0),
        _ => return Err(format!("`{symmetry}` is not general, symmetric or skew-symmetric")),
    };

    require!(lines.advance_to_data()?, "the file ends before the matrix's size");
    let mut fields = lines.words();
    let mut size = |wanted| field::<usize>(&mut fields, wanted);
    let shape = check_shape([size("the number of rows")?, size("the number of columns")?])?;
    let count = check_entries(size("the number of entries")?)?;
    require!(mirror.is_none() || shape[0] == shape[1], "a {symmetry} matrix must be square");
    drop(fields);

    let mut entries = Vec::new();
    for seen in 0..count {
        require!(lines.advance_to_data()?, "the file ends after {seen} of its {count} entries");
        let (row, column, value) = entry(lines, shape, kind == "pattern")?;
        entries.push((row, column, value));
        match mirror {
            Some(sign) if row != column => entries.push((column, row, sign * value)),
            Some(-1.0) if value != 0.0 => {
                return Err("a skew-symmetric matrix has no diagonal".into());
            }
            _ => {}
        }
    }
    require!(
        !lines.advance_to_data()?,
        "there are more entries than the {count} that were announced"
    );
    check_density(shape, check_entries(entries.len())?)?;
    Ok(Matrix::of_entries(shape, entries))
}

fn entry(lines: &Lines, shape: [usize; 2], is_pattern: bool) -> Parsed<Entry> {
    let mut fields = lines.words();
    let mut index = |wanted, extent| -> Parsed<u32> {
        let index: usize = field(&mut fields, wanted)?;
        require!((1..=extent).contains(&index), "{wanted} is from 1 to {extent}, not {index}");
        Ok(index as u32 - 1)
    };
    let (row, column) = (index("a row", shape[0])?, index("a column", shape[1])?);
    let value = if is_pattern { 1.0 } else { field::<Real>(&mut fields, "a value")?.0 };
    require!(fields.next().is_none(), "it has more than one entry's numbers");
    Ok((row, column, value))
}
