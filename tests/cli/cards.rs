//! Other cards and drivers, through a stand-in for the driver. No kernel runs.

use std::fs;
use std::process::Command;

use graphshot::Plan;
use graphshot_runtime::format::{Launch, Work};

use crate::desk::{Desk, Said, assert_says, finish};
use crate::driver;

const ORIN: &str = "CAPABILITY=87 IS_JETSON=1 MULTIPROCESSORS=8 SHARED_KIB=163";
const T4: &str = "CAPABILITY=75 MULTIPROCESSORS=40 SHARED_KIB=64";
const L4: &str = "CAPABILITY=89 MULTIPROCESSORS=58 SHARED_KIB=99";
const RTX_5090: &str = "CAPABILITY=120 MULTIPROCESSORS=170 SHARED_KIB=99";

/// The first is split within clusters, and the blocks of the second persist.
const DEEP: &str = "graph g(x: f16[64, 4096]) -> (y = x @ random(f16[4096, 64])) {}";
const LARGE: &str = "graph g(x: f16[65536, 256]) -> (y = x @ random(f16[256, 128])) {}";

/// A desk on a machine with this card, and with the default plan of `affine.gsir`.
struct Machine(Desk);

impl Machine {
    fn with(card: &str) -> Self {
        let desk = Desk::new();
        driver::build(desk.0.path(), card);
        desk.run(0, "compile affine.gsir --dim N=1");
        Self(desk)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.0.command(line);
        command.env("LD_LIBRARY_PATH", self.0.0.path()).env("STAND_IN_LOG", self.0.path("log"));
        command
    }

    /// What the command says, and what it asks of the driver.
    #[track_caller]
    fn run(&self, status: i32, line: &str) -> (Said, String) {
        self.0.write("log", "");
        let said = finish(status, &mut self.command(line));
        (said, fs::read_to_string(self.0.path("log")).unwrap())
    }

    fn launch_of(&self, source: &str, flags: &str) -> Launch {
        self.0.write("g.gsir", source);
        self.run(0, format!("compile g.gsir {flags}").trim_end());
        let plan = Plan::load(self.0.path("g.shot")).unwrap();
        let Work::Kernel(launch) = &plan.variants()[0].graph.nodes[0].work else { panic!() };
        launch.clone()
    }
}

#[test]
fn a_jetson_that_refuses_a_cubin_gets_the_ptx() {
    let orin = Machine::with(ORIN);
    let (said, log) = orin.run(0, "run affine.shot");
    assert!(log.starts_with("cubin sm_80\nptx 9.0 sm_80\nkernel"), "{log}");
    assert_says(&said.err, &["note: the plan has no machine code", "PTX for sm_80"]);
    let (said, log) = orin.run(0, "run affine.gsir --dim N=1");
    assert!(log.starts_with("cubin sm_87\nkernel") && !said.err.contains("PTX"), "{log}");
}

#[test]
fn each_card_gets_the_best_of_a_default_plan() {
    for (card, first) in [("", "cubin sm_90"), (L4, "cubin sm_80"), (RTX_5090, "ptx 9.0 sm_90")] {
        let (said, log) = Machine::with(card).run(0, "run affine.shot");
        assert!(log.starts_with(&format!("{first}\nkernel")), "{log}");
        assert_eq!(said.err.contains("PTX"), first.starts_with("ptx"));
    }
}

#[test]
fn a_driver_for_cuda_12_gets_ptx_that_it_knows_and_can_time_it() {
    let machine = Machine::with(&format!("{L4} CUDA=12040"));
    let (_, log) = machine.run(0, "bench affine.shot --seconds 0.01");
    assert!(log.starts_with("ptx 8.4 sm_80\nkernel"), "{log}");
}

#[test]
fn what_a_driver_lacks_is_refused_by_name() {
    let machine = Machine::with("CUDA=12060");
    machine.0.run(0, "compile affine.gsir --dim N=1 --arch sm_90a -o hopper.shot");
    let (said, _) = machine.run(3, "run hopper.shot");
    assert_says(&said.err, &["built with NVRTC 13", "CUDA 12.6", "graphshot setup"]);

    let branch = "graph g(x: f32[64, 64]) -> (y) {
      y = x
      if sum(x) > 0 { y = x @ x } else { y = softmax(x) }
    }";
    machine.0.write("branch.gsir", branch);
    machine.0.run(0, "compile branch.gsir --arch sm_80");
    assert_says(&machine.run(3, "run branch.shot").0.err, &["a branch", "needs CUDA 12.8"]);

    let (said, _) = Machine::with("CUDA=12020").run(3, "run affine.shot");
    assert_says(&said.err, &["supports CUDA 12.2", "needs 12.4", "550"]);
}

#[test]
fn doctor_says_whether_nvrtc_suits_the_driver() {
    let (said, _) = Machine::with(T4).run(0, "doctor");
    assert_says(&said.out, &["40 multiprocessors, --arch sm_75"]);
    let used = graphshot_compiler::nvrtc::installation().unwrap().folder;
    let machine = Machine::with("CUDA=12060");
    let said = finish(3, machine.command("doctor").env("GRAPHSHOT_NVRTC", used));
    assert_says(&said.out, &["is newer than the driver; run `graphshot setup`"]);
}

#[test]
fn a_t4_runs_its_own_plan_and_an_older_card_leaves_it_to_the_interpreter() {
    let t4 = Machine::with(T4);
    assert_says(&t4.run(3, "run affine.shot").0.err, &["sm_75", "compile the model again"]);
    assert!(t4.run(0, "run affine.gsir --dim N=1").1.starts_with("cubin sm_75\nkernel"));

    let v100 = Machine::with("CAPABILITY=70");
    let (said, log) = v100.run(0, "run affine.gsir --dim N=1");
    assert_says(&said.err, &["interpreter", "7.0, which is too old"]);
    assert_eq!(log, "");
    let (said, _) = v100.run(3, "run affine.shot");
    assert!(said.err.contains("too old") && !said.err.contains("again"), "{}", said.err);
}

#[test]
fn a_toolkit_s_stub_does_not_hide_the_driver() {
    let (machine, other) = (Machine::with(""), tempfile::tempdir().unwrap());
    fs::rename(driver::build(other.path(), "CAPABILITY=10"), machine.0.path("libcuda.so")).unwrap();
    assert!(machine.run(0, "run affine.shot").1.starts_with("cubin sm_90"));
}

#[test]
fn sticky_errors_are_fatal_and_unknown_ones_are_reported() {
    for status in [226, 721, 810, 911, 4321] {
        let (said, _) = Machine::with(&format!("LAUNCH_STATUS={status}")).run(3, "run affine.shot");
        assert_says(&said.err, &[&format!("(error {status})")]);
        assert_eq!(said.err.contains("cannot use the GPU again"), status < 1000, "{}", said.err);
    }
}

#[test]
fn persistent_blocks_are_as_many_as_the_card_holds() {
    let pcie = Machine::with("MULTIPROCESSORS=114");
    let nominal = pcie.launch_of(LARGE, "--arch sm_90a");
    let resident = nominal.persistent.unwrap().resident;
    assert_eq!(nominal.grid[0], 132 * resident);
    assert_says(&pcie.run(0, "run g.shot").1, &[&format!("kernel {} blocks", 114 * resident)]);
    for flags in ["", "--gpu h100-pcie"] {
        let own = pcie.launch_of(LARGE, flags);
        assert_eq!(own.grid[0], 114 * own.persistent.unwrap().resident);
    }
}

#[test]
fn clusters_and_shared_memory_are_checked_against_the_card() {
    let slice = Machine::with("CLUSTERS=0");
    assert!(slice.launch_of(DEEP, "--arch sm_90a").cluster > 1);
    assert_says(&slice.run(3, "run g.shot").0.err, &["no room for its clusters", "--arch sm_80"]);
    slice.launch_of(DEEP, "--arch sm_90a,sm_80");
    assert_says(&slice.run(0, "run g.shot").1, &["ptx 9.0 sm_80\nkernel"]);

    let l4 = Machine::with(L4);
    let wide = "graph g(x: f16[128, 4096]) -> (y = x @ random(f16[4096, 4096])) {}";
    assert!(l4.launch_of(wide, "--gpu a100").dynamic_shared_bytes > 99 << 10);
    assert_says(&l4.run(3, "run g.shot").0.err, &["bytes of shared memory", "has 101376"]);
    l4.launch_of(wide, "--arch sm_80");
    l4.run(0, "run g.shot");
}

#[test]
fn every_card_has_a_name() {
    let desk = Desk::new();
    desk.write("g.gsir", DEEP);
    let cards = "t4:sm_75 a100:sm_80 l4:sm_89 rtx4090:sm_89 rtx5090:sm_120 h100:sm_90a \
                 h100-pcie:sm_90a b200:sm_100 orin-nano:sm_87 orin-agx:sm_87 thor:sm_110";
    for (card, arch) in cards.split_whitespace().filter_map(|pair| pair.split_once(':')) {
        let said = desk.run(0, &format!("compile g.gsir --gpu {card}"));
        assert_says(&said.out, &[&format!("  {arch} (")]);
        assert_eq!(said.err, "");
    }
    desk.fails(2, "compile g.gsir --gpu voodoo", &["`voodoo` is not one of the cards t4, a100"]);
    desk.fails(2, "run g.shot --gpu t4", &["give --gpu to `graphshot compile`"]);
}
