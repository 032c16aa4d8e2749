//! Writes the commands that make the runner replay a variant.

use graphshot_ir::Tensor;
use graphshot_runtime::format::{Address, Argument, Launch, Node, Region, Space, Variant, Work};

use super::build::Symbol;
use crate::support::rng::Rng;

/// A command is its number and then its fields, in 64-bit words. `main.cpp` has the same list.
enum Command {
    /// The number of spaces, and the size of each.
    Allocate,
    /// An address, a count, and that many bytes.
    Store,
    /// An address, a count, and the byte to repeat.
    Fill,
    /// A region, and what kernels may do with it from now on.
    Permit,
    /// A region.
    Forbid,
    /// The destination, a count, and the source.
    Copy,
    /// A label, a library, a symbol, the grid, the block, the cluster, the shared bytes, the arguments,
    /// and whether to go backwards.
    Launch,
    /// An address, and how many bytes to send to standard output.
    Print,
    /// A position among the commands.
    Jump,
    /// A position, and a condition.
    JumpUnless,
}

const READ: u64 = 1;
const WRITE: u64 = 2;
const BEFORE_WAIT: u64 = 4;

pub const STATUS_BYTES: usize = 4;

pub struct Job<'a> {
    variant: &'a Variant,
    /// The inputs, and then the states.
    inputs: &'a [Tensor],
    /// In the order of their numbers, with their sizes.
    spaces: Vec<(Space, u64)>,
    pub commands: Vec<u8>,
}

impl<'a> Job<'a> {
    pub fn new(variant: &'a Variant, constants: &[u8], inputs: &'a [Tensor]) -> Self {
        let mut spaces = vec![
            (Space::Constant, constants.len() as u64),
            (Space::Arena, variant.arena_bytes),
            (Space::Status, STATUS_BYTES as u64),
        ];
        let ports = [
            (&variant.inputs, Space::Input as fn(_) -> _),
            (&variant.outputs, Space::Output),
            (&variant.states, Space::State),
        ];
        for (ports, space) in ports {
            spaces.extend(ports.iter().enumerate().map(|(i, p)| (space(i), p.ty.bytes() as u64)));
        }
        let sizes = Vec::from_iter(spaces.iter().map(|&(_, size)| size));
        let mut job = Self { variant, inputs, spaces, commands: Vec::new() };
        job.command(Command::Allocate).words(&[sizes.len() as u64]).words(&sizes);
        job.store(Space::Constant, constants, READ | BEFORE_WAIT);
        for (index, input) in inputs[..variant.inputs.len()].iter().enumerate() {
            job.store(Space::Input(index), &input.to_bytes(), READ);
        }
        job.store(Space::Status, &[0; STATUS_BYTES], READ | WRITE);
        job
    }

    /// The spaces' names by their numbers, which are all that the runner's messages have.
    pub fn legend(&self) -> String {
        let names = self.spaces.iter().enumerate().map(|(i, (space, _))| format!("{i} {space:?}"));
        format!("spaces: {}", Vec::from_iter(names).join(", "))
    }

    /// Poisons the arena and the outputs, runs every node, and prints the status, the outputs and the
    /// states.
    pub fn replay<'s>(
        &mut self,
        poison: u8,
        backwards: bool,
        symbol: impl Fn(&Launch) -> &'s Symbol,
    ) {
        let outputs = (0..self.variant.outputs.len()).map(Space::Output);
        for space in outputs.clone().chain([Space::Arena]) {
            self.command(Command::Fill).whole(space).words(&[poison.into()]);
        }
        let states = (0..self.variant.states.len()).map(Space::State);
        for (space, state) in states.clone().zip(&self.inputs[self.variant.inputs.len()..]) {
            self.command(Command::Store)
                .address(Address { space, offset: 0 })
                .counted(&state.to_bytes());
        }
        self.run(&self.variant.graph.nodes, &mut Rng::new(poison.into()), backwards, &symbol);
        for space in [Space::Status].into_iter().chain(outputs).chain(states) {
            self.command(Command::Print).whole(space);
        }
    }

    fn run<'s>(
        &mut self,
        nodes: &[Node],
        rng: &mut Rng,
        backwards: bool,
        symbol: &dyn Fn(&Launch) -> &'s Symbol,
    ) {
        for index in random_order(nodes, rng) {
            let (node, start) = (&nodes[index], self.commands.len() as u64);
            match node.work {
                Work::Kernel(ref launch) => {
                    self.launch((index, node), launch, symbol(launch), backwards)
                }
                Work::Copy { from, to, bytes } => {
                    self.command(Command::Copy).address(to).words(&[bytes]).address(from);
                }
                Work::While { condition, ref body, .. } => {
                    let exit = self.jump_ahead(Some(condition));
                    self.run(&body.nodes, rng, backwards, symbol);
                    self.command(Command::Jump).words(&[start]).land(exit);
                }
                Work::If { condition, ref sides } => {
                    let otherwise = self.jump_ahead(Some(condition));
                    self.run(&sides[0].nodes, rng, backwards, symbol);
                    let exit = self.jump_ahead(None);
                    self.land(otherwise);
                    self.run(&sides[1].nodes, rng, backwards, symbol);
                    self.land(exit);
                }
            }
        }
    }

    /// Returns where its target is to be written, by [`land`](Self::land).
    fn jump_ahead(&mut self, unless: Option<usize>) -> usize {
        self.command(if unless.is_some() { Command::JumpUnless } else { Command::Jump });
        let place = self.commands.len();
        self.words(&[0]).words(unless.map(|condition| condition as u64).as_slice());
        place
    }

    fn land(&mut self, jump: usize) {
        let here = (self.commands.len() as u64).to_ne_bytes();
        self.commands[jump..][..here.len()].copy_from_slice(&here);
    }

    fn launch(
        &mut self,
        (index, node): (usize, &Node),
        launch: &Launch,
        symbol: &Symbol,
        backwards: bool,
    ) {
        let reads = node.reads.iter().map(|region| (region, READ));
        let declared = reads.chain(node.writes.iter().map(|region| (region, READ | WRITE)));
        // What may be done with the other spaces never changes.
        let declared = declared.filter(|(region, _)| {
            matches!(region.start.space, Space::Arena | Space::Output(_) | Space::State(_))
        });
        for (region, access) in declared.clone() {
            self.command(Command::Permit).region(region).words(&[access]);
        }

        self.command(Command::Launch).counted(format!("node {index} ({})", node.label).as_bytes());
        self.counted(symbol.library.as_os_str().as_encoded_bytes()).counted(symbol.name.as_bytes());
        self.words(&launch.grid.map(u64::from)).words(&launch.block.map(u64::from));
        self.words(&[launch.cluster, launch.dynamic_shared_bytes].map(u64::from));
        self.words(&[launch.arguments.len() as u64]);
        for argument in &launch.arguments {
            match *argument {
                Argument::Pointer(address) => self.words(&[0]).address(address),
                Argument::Scalar(input) => {
                    let bytes = self.inputs[input].to_bytes();
                    self.words(&[
                        1,
                        bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)),
                    ])
                }
                Argument::Condition(condition) => self.words(&[1, condition as u64]),
                _ => panic!("a plain kernel takes pointers and scalars"),
            };
        }
        self.words(&[backwards.into()]);

        for (region, _) in declared {
            self.command(Command::Forbid).region(region);
        }
    }

    fn store(&mut self, space: Space, bytes: &[u8], access: u64) {
        let start = Address { space, offset: 0 };
        self.command(Command::Store).address(start).counted(bytes);
        let region = Region::contiguous(start, bytes.len() as u64);
        self.command(Command::Permit).region(&region).words(&[access]);
    }

    fn command(&mut self, command: Command) -> &mut Self {
        self.words(&[command as u64])
    }

    fn words(&mut self, words: &[u64]) -> &mut Self {
        self.commands.extend(words.iter().flat_map(|word| word.to_ne_bytes()));
        self
    }

    fn counted(&mut self, bytes: &[u8]) -> &mut Self {
        self.words(&[bytes.len() as u64]).commands.extend(bytes);
        self
    }

    fn number(&self, space: Space) -> usize {
        self.spaces.iter().position(|&(other, _)| other == space).expect("the variant is valid")
    }

    fn address(&mut self, Address { space, offset }: Address) -> &mut Self {
        self.words(&[self.number(space) as u64, offset])
    }

    fn whole(&mut self, space: Space) -> &mut Self {
        let number = self.number(space);
        self.words(&[number as u64, 0, self.spaces[number].1])
    }

    fn region(&mut self, region: &Region) -> &mut Self {
        self.address(region.start).words(&[region.width, region.rows, region.pitch])
    }
}

/// One of the orders that the edges allow.
fn random_order(nodes: &[Node], rng: &mut Rng) -> Vec<usize> {
    let mut children = vec![Vec::new(); nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        node.after.iter().for_each(|edge| children[edge.node].push(index));
    }
    let mut parents_left = Vec::from_iter(nodes.iter().map(|node| node.after.len()));
    let mut ready = Vec::from_iter((0..nodes.len()).filter(|&index| parents_left[index] == 0));
    let mut order = Vec::new();
    while !ready.is_empty() {
        let next = ready.swap_remove(rng.below(ready.len()));
        order.push(next);
        for &child in &children[next] {
            parents_left[child] -= 1;
            if parents_left[child] == 0 {
                ready.push(child);
            }
        }
    }
    order
}
