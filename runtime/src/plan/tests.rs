use graphshot_ir::{DType, TensorType};

use super::format::*;
use super::*;

fn arena(offset: u64, width: u64, rows: u64, pitch: u64) -> Region {
    Region { start: Address { space: Space::Arena, offset }, width, rows, pitch }
}

fn whole(space: Space, bytes: u64) -> Region {
    Region::contiguous(Address { space, offset: 0 }, bytes)
}

fn kernel(after: &[usize], reads: &[Region], writes: &[Region]) -> Node {
    let launch = Launch {
        persistent: None,
        module: 0,
        grid: [4, 1, 1],
        block: [128, 1, 1],
        cluster: 1,
        dynamic_shared_bytes: 0,
        arguments: reads
            .iter()
            .chain(writes)
            .map(|region| Argument::Pointer(region.start))
            .collect(),
    };
    Node {
        label: "map".into(),
        origins: Vec::new(),
        effort: Default::default(),
        estimate: None,
        work: Work::Kernel(launch),
        after: after.iter().map(|&node| Edge { node, programmatic: true }).collect(),
        reads: reads.to_vec(),
        writes: writes.to_vec(),
    }
}

fn variant(nodes: Vec<Node>) -> Variant {
    Variant {
        target: "sm_90a".into(),
        inputs: vec![Port { name: "x".into(), ty: TensorType::new(DType::F32, [64]) }],
        outputs: Vec::new(),
        arena_bytes: 1 << 20,
        peak_live_bytes: 0,
        states: Vec::new(),
        scalars: Vec::new(),
        counts: Default::default(),
        faults: Vec::new(),
        graph: NodeGraph { nodes },
    }
}

fn plan() -> Plan {
    let module = Module {
        cuda: 13,
        target: "sm_90a".into(),
        entry: "map".into(),
        cubin: vec![1, 2, 3],
        ptx: Some("ptx".into()),
    };
    let nodes = vec![kernel(&[], &[whole(Space::Constant, 5)], &[arena(0, 8, 1, 8)])];
    Plan::assemble(vec![variant(nodes)], vec![module], vec![9, 8, 7, 6, 5]).unwrap()
}

/// The bytes of a small region, as a bit each.
fn byte_set(region: &Region) -> u128 {
    let row = ((1 << region.width) - 1) << region.start.offset;
    (0..region.rows).fold(0, |set, index| set | row << (index * region.pitch))
}

#[test]
fn overlap_is_never_missed_and_is_exact_where_promised() {
    let regions: Vec<_> =
        (0..9 * 5 * 4 * 7).map(|i| arena(i % 9, i / 9 % 5, i / 45 % 4, i / 180)).collect();
    for a in &regions {
        for b in &regions {
            let shared = byte_set(a) & byte_set(b) != 0;
            let exact = a.pitch == b.pitch || a.is_contiguous() || b.is_contiguous();
            assert!(a.overlaps(b) == shared || (!shared && !exact), "{a:?} {b:?}");
        }
    }
    assert!(!whole(Space::Arena, 8).overlaps(&whole(Space::Output(0), 8)));
}

#[test]
fn races_are_those_that_comparing_all_pairs_finds() {
    let mut state = 1u64;
    let mut below = |limit: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) % limit
    };
    let mut racy = 0;
    for _ in 0..4000 {
        let (mut nodes, mut ancestry) = (Vec::<Node>::new(), Ancestry::default());
        let mut expected = false;
        for later in 0..7 {
            let [read, write] =
                [(); 2].map(|()| arena(below(12) * 2, 1 + below(3), 1 + below(3), 8));
            let after: Vec<_> = (0..later).filter(|_| below(4) > 0).collect();
            ancestry.push(after.iter().copied());
            expected |= nodes.iter().enumerate().any(|(earlier, node)| {
                let (their_read, their_write) =
                    (byte_set(&node.reads[0]), byte_set(&node.writes[0]));
                let clash =
                    byte_set(&write) & (their_read | their_write) | byte_set(&read) & their_write;
                clash != 0 && !ancestry.precedes(earlier, later)
            });
            nodes.push(kernel(&after, &[read], &[write]));
        }
        assert_eq!(validate(&variant(nodes.clone()), 1, 0).is_err(), expected, "{nodes:#?}");
        racy += usize::from(expected);
    }
    assert!((400..3600).contains(&racy), "both outcomes must be common: {racy}");
}

#[test]
fn a_reader_of_interleaved_slices_must_wait_for_both_writers() {
    let with_reader = |after: &[usize]| {
        let slices = [arena(0, 32, 49, 96), arena(32, 64, 49, 96)];
        let mut nodes = slices.map(|slice| kernel(&[], &[], &[slice])).to_vec();
        nodes.push(kernel(after, &[whole(Space::Arena, 49 * 96)], &[]));
        validate(&variant(nodes), 1, 0)
    };
    with_reader(&[0, 1]).unwrap();
    let message = with_reader(&[0]).unwrap_err().to_string();
    assert!(message.starts_with("node 1 (map) and node 2 (map) race"), "{message}");
}

#[test]
fn a_missing_edge_is_found_in_a_long_chain() {
    let buffer = |index: usize| arena(index as u64 % 2 * 4096, 4096, 1, 4096);
    let link = |index: usize| {
        kernel(index.checked_sub(1).as_slice(), &[buffer(index)], &[buffer(index + 1)])
    };
    let mut chain = variant((0..20_000).map(link).collect());
    validate(&chain, 1, 0).unwrap();
    chain.graph.nodes[19_000].after.clear();
    assert!(validate(&chain, 1, 0).unwrap_err().to_string().contains("node 19000"));
}

#[test]
fn each_fault_is_named() {
    fn node(variant: &mut Variant) -> &mut Node {
        &mut variant.graph.nodes[1]
    }
    fn launch(variant: &mut Variant) -> &mut Launch {
        let Work::Kernel(launch) = &mut node(variant).work else { unreachable!() };
        launch
    }
    fn map(variant: &mut Variant) -> &mut TensorMap {
        let Argument::TensorMap(map) = &mut launch(variant).arguments[0] else { unreachable!() };
        map
    }
    fn im2col(corner: i32) -> TensorMapMode {
        let (lower, upper) = (vec![corner, -1], vec![-1, -1]);
        TensorMapMode::Im2col { lower, upper, steps: vec![2, 2], channels: 64, pixels: 64 }
    }
    fn copy(from: u64, to: u64) -> Work {
        Work::Copy { from: arena(from, 0, 0, 0).start, to: arena(to, 0, 0, 0).start, bytes: 16 }
    }

    let mut sound = variant(vec![kernel(&[], &[], &[]), kernel(&[0], &[], &[])]);
    launch(&mut sound).arguments.push(Argument::TensorMap(TensorMap {
        base: Address { space: Space::Arena, offset: 0 },
        dtype: DType::F16,
        extents: vec![64, 8, 8, 1],
        strides: vec![128, 1024, 8192],
        mode: im2col(-128),
    }));
    validate(&sound, 1, 16).unwrap();

    type Damage = fn(&mut Variant);
    let faults: &[(&str, Damage)] = &[
        ("not a target", |v| v.target = "hopper".into()),
        ("needs sm_90", |v| v.target = "sm_80".into()),
        ("no node writes", |v| v.outputs = v.inputs.clone()),
        ("not listed before", |v| node(v).after[0].node = 1),
        ("twice", |v| node(v).after.push(Edge { node: 0, programmatic: false })),
        ("not between kernels", |v| node(v).work = copy(0, 16)),
        ("onto themselves", |v| v.graph.nodes[0].work = copy(0, 8)),
        ("outside Constant", |v| node(v).reads.push(whole(Space::Constant, 17))),
        ("outside Arena", |v| node(v).reads.push(arena(8, 8, u64::MAX, u64::MAX))),
        ("no Input(1)", |v| node(v).reads.push(whole(Space::Input(1), 1))),
        ("read-only", |v| node(v).writes.push(whole(Space::Input(0), 4))),
        ("read-only", |v| node(v).writes.push(whole(Space::Constant, 4))),
        ("no State(0)", |v| node(v).writes.push(whole(Space::State(0), 4))),
        ("of one element", |v| v.scalars.push(0)),
        ("no scalar", |v| launch(v).arguments.push(Argument::Scalar(0))),
        ("race", |v| {
            v.states = v.inputs.clone();
            node(v).after.clear();
            node(v).writes.push(whole(Space::State(0), 4));
            v.graph.nodes[0].reads.push(whole(Space::State(0), 4));
        }),
        ("no module 1", |v| launch(v).module = 1),
        ("the grid", |v| launch(v).grid[1] = 65_536),
        ("the grid", |v| launch(v).grid[0] = 0),
        ("the block", |v| launch(v).block = [64, 32, 1]),
        ("cluster of 3", |v| launch(v).cluster = 3),
        ("shared memory", |v| launch(v).dynamic_shared_bytes = 228 * 1024),
        ("outside Arena", |v| {
            launch(v).arguments[0] = Argument::Pointer(arena(1 << 21, 0, 0, 0).start)
        }),
        ("outside Arena", |v| map(v).extents[3] = 129),
        ("aligned", |v| map(v).base.offset = 8),
        ("multiple of 16", |v| map(v).strides[0] = 136),
        ("corners", |v| map(v).mode = im2col(-129)),
        ("rows of 256 bytes", |v| map(v).dtype = DType::F32),
        ("the tile", |v| map(v).mode = TensorMapMode::Tiled { tile: vec![64, 8] }),
    ];
    for (wanted, damage) in faults {
        let mut damaged = sound.clone();
        damage(&mut damaged);
        let message = validate(&damaged, 1, 16).expect_err(wanted).to_string();
        assert!(message.contains(wanted), "{message:?} lacks {wanted:?}");
    }
}

#[test]
fn attachments_are_saved_with_a_plan() {
    let attachments = Attachments::from([("tokenizer.json".into(), "{\"é\": 1}".into())]);
    let loaded = Plan::from_bytes(plan().with_attachments(attachments.clone()).to_bytes()).unwrap();
    assert_eq!((loaded.attachments(), loaded.constants()), (&attachments, plan().constants()));
}

#[test]
fn a_saved_plan_loads_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let (plan, path) = (plan(), folder.path().join("model.shot"));
    plan.save(&path).unwrap();
    let loaded = Plan::load(&path).unwrap();
    assert_eq!(loaded.variants(), plan.variants());
    assert_eq!(loaded.modules(), plan.modules());
    assert_eq!(loaded.constants(), plan.constants());

    let bytes = fs::read(&path).unwrap();
    assert_eq!(bytes, loaded.to_bytes());
    assert!(bytes[4096..].starts_with(plan.constants()));
}

#[test]
fn every_cut_and_every_changed_byte_is_refused() {
    let bytes = plan().to_bytes();
    for at in 0..bytes.len() {
        let cut = Plan::from_bytes(&bytes[..at]).unwrap_err();
        assert!(cut.to_string().contains("cut short"), "{cut}");
        let mut changed = bytes.clone();
        changed[at] ^= 0x10;
        assert_eq!(Plan::from_bytes(changed).unwrap_err().kind(), ErrorKind::BadPlan);
    }
}

#[test]
fn foreign_and_newer_files_say_what_to_do() {
    let message = |bytes: &[u8]| Plan::from_bytes(bytes).unwrap_err().to_string();
    assert!(message(b"graph f() -> () {}").contains("graphshot compile"));
    let mut newer = plan().to_bytes();
    newer[8] = 3;
    assert!(message(&newer).contains("upgrade graphshot"));
}

#[test]
fn a_graph_cannot_end_between_a_loop_and_the_kernel_that_starts_it() {
    let mut nodes = vec![kernel(&[], &[], &[]); 5];
    let Work::Kernel(launch) = &mut nodes[1].work else { unreachable!() };
    launch.arguments.push(Argument::Condition(0));
    nodes[3].work = Work::While { condition: 0, body: NodeGraph { nodes: Vec::new() }, runs: None };
    let graph = NodeGraph { nodes };
    assert_eq!(Vec::from_iter((1..=5).filter(|&count| graph.can_end_after(count))), [1, 4, 5]);
}
