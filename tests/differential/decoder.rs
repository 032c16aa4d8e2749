//! A language model as a GPU is given it: launched ahead of its reader, and as kernels.

use std::collections::HashMap;

use graphshot::{Error, Interpreter, Model, Options, Precision, Sampling, Stop, Tensor};
use graphshot_runtime::Decoder;
use graphshot_runtime::format::{Port, RECENT_TOKENS};

use crate::support::decoder::{folder, generated, prompt, sampled};
use crate::support::host::run_all_on_host;

/// The interpreter, which notes what each replay takes, and how often it is waited for.
struct Ahead {
    inner: Interpreter,
    inputs: HashMap<String, Tensor>,
    replays: Vec<Vec<Tensor>>,
    waits: usize,
}

impl Ahead {
    fn new(model: &Model) -> Self {
        let inner = Interpreter::new(model).unwrap();
        Self { inner, inputs: HashMap::new(), replays: Vec::new(), waits: 0 }
    }
}

impl Decoder for Ahead {
    fn ports(&self) -> Vec<Port> {
        self.inner.ports()
    }

    fn runs_ahead(&self) -> bool {
        true
    }

    fn reset(&mut self) -> Result<(), Error> {
        self.inner.reset()
    }

    fn set(&mut self, input: &str, tensor: &Tensor) -> Result<(), Error> {
        self.inputs.insert(input.into(), tensor.clone());
        self.inner.set(input, tensor)
    }

    fn launch(&mut self, replays: usize) -> Result<(), Error> {
        (0..replays).try_for_each(|_| {
            let inputs =
                self.inner.graphs[0].plain_inputs().iter().map(|port| &self.inputs[&port.name]);
            self.replays.push(inputs.chain(&self.inner.states).cloned().collect());
            self.inner.launch(1)
        })
    }

    fn finish(&mut self) -> Result<Vec<i64>, Error> {
        self.waits += 1;
        self.inner.finish()
    }
}

fn model(end: Option<u32>, options: Options) -> Model {
    Model::load(folder(end), &options.targets(&["sm_80".parse().unwrap()])).unwrap()
}

#[test]
fn neither_chunks_nor_running_ahead_change_the_tokens() {
    let in_chunks = |sizes: &[usize]| model(None, Options::new().context(40).dim("T", sizes));
    let mut plain = Interpreter::new(&in_chunks(&[1])).unwrap();
    let mut ahead = Ahead::new(&in_chunks(&[4, 16]));
    // The last chunks of the longer prompts would leave the cache.
    for length in [1, 3, 16, 17, 21, 37, 39] {
        let expected = generated(&mut plain, &prompt(length), sampled(5));
        assert_eq!((expected.0.len(), expected.1), (40 - length as usize, Stop::Context));
        ahead.waits = 0;
        assert_eq!(generated(&mut ahead, &prompt(length), sampled(5)), expected);
        assert_eq!(ahead.waits, 1 + (expected.0.len() - 1).div_ceil(8));
    }
}

#[test]
fn a_text_stops_at_its_end_token_or_at_its_limit() {
    let ahead = |end| Ahead::new(&model(end, Options::new().context(64).dim("T", &[4])));
    let run = |end, most| generated(&mut ahead(end), &prompt(10), sampled(1).max_tokens(most));
    let (all, stop) = run(None, 20);
    assert_eq!((all.len(), stop), (20, Stop::MaxTokens));
    assert_eq!(run(None, 0), (Vec::new(), Stop::MaxTokens));
    for &end in &all {
        let length = 1 + all.iter().position(|&token| token == end).unwrap();
        let mut ending = ahead(Some(end));
        let found = generated(&mut ending, &prompt(10), sampled(1).max_tokens(20));
        assert_eq!(found, (all[..length].into(), Stop::End));
        // The replays beyond the end read no new token, which might overflow.
        assert_eq!(ending.inner.states[0].to_f64()[RECENT_TOKENS + 1], (10 + length - 2) as f64);
    }
}

#[test]
fn the_kernels_of_each_replay_give_the_interpreter_s_logits_and_tokens() {
    for (precision, context, tolerance) in
        [(Precision::F32, 64, 1e-5), (Precision::BF16, 600, 3e-2)]
    {
        let model =
            model(None, Options::new().precision(precision).context(context).dim("T", &[16]));
        let (program, mut ahead) = (model.generate().unwrap(), Ahead::new(&model));
        for sampling in [Sampling::new(), sampled(2)] {
            generated(&mut ahead, &prompt(21), sampling.max_tokens(3));
        }
        let calls = Vec::from_iter(ahead.replays.iter().map(|inputs| (&program, &inputs[..])));
        for (inputs, found) in ahead.replays.iter().zip(run_all_on_host(&calls)) {
            let graph = &ahead.inner.graphs[usize::from(inputs[0].shape() != [1])];
            let expected = graphshot_ir::interpret::run(graph, inputs).unwrap();
            for ((port, found), expected) in
                graph.outputs().iter().zip(found.unwrap()).zip(expected)
            {
                if found.dtype().is_float() {
                    let error = graphshot_ir::closeness::relative_error(&found, &expected);
                    assert!(error < tolerance, "{} is {error} off in {precision}", port.name);
                } else if precision == Precision::F32 {
                    assert_eq!(found.to_f64(), expected.to_f64(), "{}", port.name);
                }
            }
        }
    }
}
