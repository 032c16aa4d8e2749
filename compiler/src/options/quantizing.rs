//! The choices that quantize a model.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::Options;
use crate::Error;

/// The integers that large weights are stored in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Weights {
    /// 8 bits, with a scale for each 64.
    Int8,
    /// 4 bits, with a scale for each 32.
    Int4,
}

/// The least and the greatest input of each product, by the fingerprint of its weights. That is the
/// same for any batch, so one member of a family can be calibrated for all.
pub type Ranges = BTreeMap<u128, [f32; 2]>;

impl FromStr for Weights {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "int8" => Ok(Self::Int8),
            "int4" => Ok(Self::Int4),
            _ => Err(Error::input(format!("`{name}` is not int8 or int4"))),
        }
    }
}

impl Options {
    /// Quantizes the large weights of products, and embeddings. It needs no samples.
    pub fn weights(mut self, weights: Weights) -> Self {
        self.weights = Some(weights);
        self
    }

    /// Exempts a node from [`weights`](Self::weights) and from an 8-bit precision. The name may be a
    /// pattern, as for [`keep_f32`](Self::keep_f32).
    pub fn keep_wide(mut self, node: &str) -> Self {
        self.kept_wide.push(node.into());
        self
    }

    /// With the nodes that `calibrated` keeps, and the ranges that it has found.
    #[doc(hidden)]
    pub fn calibrated_like(self, calibrated: &Self) -> Self {
        let Self { kept_in_f32, kept_wide, activation_ranges, .. } = calibrated.clone();
        Self { kept_in_f32, kept_wide, activation_ranges, ..self }
    }

    /// The relative error that quantizing may add to a deep network, if these options quantize.
    #[doc(hidden)]
    pub fn quantized_tolerance(&self) -> Option<f64> {
        self.quantizes().then_some(if self.weights == Some(Weights::Int4) { 5e-1 } else { 1e-1 })
    }

    /// Refuses an 8-bit precision that has had no samples.
    #[doc(hidden)]
    pub fn check_calibrated(&self) -> Result<(), Error> {
        if self.precision.has_8_bits() && self.activation_ranges.is_none() {
            return Err(Error::input(format!(
                "--precision {} takes its scales from sample inputs; give them with --calibrate \
                 SAMPLES.npz, or use --weights, which needs none",
                self.precision
            )));
        }
        Ok(())
    }

    /// A refit cannot quantize: scales follow from the weights' elements, and from samples.
    pub(crate) fn check_refittable(&self) -> Result<(), Error> {
        let flag = match self.weights {
            Some(_) => "--weights".into(),
            None if self.precision.has_8_bits() => format!("--precision {}", self.precision),
            None => return Ok(()),
        };
        Err(Error::input(format!(
            "--refittable cannot go with {flag}, since a refit does not quantize"
        )))
    }

    pub(crate) fn quantizes(&self) -> bool {
        self.weights.is_some() || self.precision.has_8_bits()
    }
}
