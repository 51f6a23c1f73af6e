//! What a probe costs, from its ELF file and from QEMU's log of each instruction that it runs.

use std::path::Path;
use std::process::Command;

use object::{Object, ObjectSection, ObjectSymbol};
use serde::{Deserialize, Serialize};
use weir_firmware_tests::{Chip, output};

const SEV: u16 = 0xbf40;
const YIELD: u16 = 0xbf10;
const MASK_INTERRUPTS: u16 = 0xb672;
const UNMASK_INTERRUPTS: u16 = 0xb662;
/// The first half of `msr`, from any register.
const MSR: u16 = 0xf380;
/// Its second half, when it restores the interrupt mask. No probe nests critical sections, so that unmasks.
const TO_PRIMASK: u16 = 0x8810;

/// Sizes are in bytes, and the rest in instructions.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Cost {
    pub flash: u64,
    pub ram: u64,
    /// The deepest that any call went.
    pub stack: u64,
    /// What it keeps through sleep.
    pub kept: u64,
    /// The median call that was admitted.
    pub admit: u64,
    /// The median call that was refused.
    pub refuse: u64,
    /// The longest critical section.
    pub section: u64,
}

impl Cost {
    pub fn figures(&self) -> [u64; 7] {
        [self.flash, self.ram, self.stack, self.kept, self.admit, self.refuse, self.section]
    }

    /// What it adds to a probe that does nothing.
    pub fn beyond(self, empty: Self) -> Self {
        let [flash, ram, admit, refuse] = [
            (self.flash, empty.flash),
            (self.ram, empty.ram),
            (self.admit, empty.admit),
            (self.refuse, empty.admit),
        ]
        .map(|(whole, harness)| whole.checked_sub(harness).expect("a probe both admits and refuses"));
        Self { flash, ram, admit, refuse, ..self }
    }
}

fn median(mut counts: Vec<u64>) -> u64 {
    counts.sort_unstable();
    counts.get(counts.len() / 2).copied().unwrap_or(0)
}

/// The address of each instruction that the program runs, and the stack pointer before it.
fn steps(chip: Chip, elf: &Path) -> Vec<(u64, u64)> {
    let help = output(Command::new("qemu-system-arm").arg("-help"));
    // QEMU 8.1 renamed the option.
    let one_at_a_time = if help.contains("one-insn-per-tb") {
        &["-accel", "tcg,one-insn-per-tb=on"][..]
    } else {
        &["-singlestep"]
    };
    let log = output(
        Command::new("timeout")
            .args(["60", "qemu-system-arm", "-machine", chip.machine, "-display", "none", "-semihosting"])
            .args(one_at_a_time)
            .args(["-d", "cpu,nochain", "-D", "/dev/stdout", "-kernel"])
            .arg(elf),
    );
    // Such a line is `R12=00000000 R13=20003bf8 R14=000000c7 R15=000000c8`.
    let register = |line: &str, place: usize| u64::from_str_radix(&line[place * 13 + 4..][..8], 16).unwrap();
    log.lines()
        .filter(|line| line.starts_with("R12="))
        .map(|line| (register(line, 3), register(line, 1)))
        .collect()
}

pub fn measure(chip: Chip, elf: &Path) -> Cost {
    let bytes = std::fs::read(elf).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let size = |names: &[&str]| {
        names.iter().filter_map(|name| file.section_by_name(name)).map(|part| part.size()).sum()
    };
    let text = file.section_by_name(".text").unwrap();
    let opcode =
        |address| u16::from_le_bytes(text.data_range(address, 2).unwrap().unwrap().try_into().unwrap());

    let (mut admitted, mut refused, mut section) = (Vec::new(), Vec::new(), 0);
    let (mut call_began, mut masked_at, mut stack) = (None::<(u64, u64)>, None, 0);
    for (count, (address, pointer)) in (0..).zip(steps(chip, elf)) {
        stack = stack.max(call_began.map_or(0, |(_, top)| top - pointer));
        match opcode(address) {
            SEV => match call_began.take() {
                Some((began, _)) => refused.push(count - began),
                None => call_began = Some((count, pointer)),
            },
            YIELD => admitted.extend(refused.pop()),
            MASK_INTERRUPTS => _ = masked_at.get_or_insert(count),
            MSR..0xf390 if opcode(address + 2) != TO_PRIMASK => {}
            UNMASK_INTERRUPTS | MSR..0xf390 => {
                section = section.max(count - masked_at.take().unwrap_or(count))
            }
            _ => {}
        }
    }
    assert!(masked_at.is_none(), "{} ends with interrupts masked", elf.display());
    Cost {
        flash: size(&[".text", ".rodata", ".data"]),
        ram: size(&[".data", ".bss"]),
        stack,
        kept: file.symbol_by_name("RETAINED").map_or(0, |bytes| bytes.size()),
        admit: median(admitted),
        refuse: median(refused),
        section,
    }
}
