//! What a probe costs, from its ELF file and from QEMU's log of each instruction that it runs.

use std::path::Path;
use std::process::Command;

use object::{Object, ObjectSection};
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
    /// The median call that was admitted.
    pub admit: u64,
    /// The median call that was refused.
    pub refuse: u64,
    /// The longest critical section.
    pub section: u64,
}

impl Cost {
    pub fn figures(&self) -> [u64; 5] {
        [self.flash, self.ram, self.admit, self.refuse, self.section]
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

/// The address of each instruction that the program runs.
fn addresses(chip: Chip, elf: &Path) -> Vec<u64> {
    let help = output(Command::new("qemu-system-arm").arg("-help"));
    // QEMU 8.1 renamed the option.
    let one_at_a_time = if help.contains("one-insn-per-tb") {
        &["-accel", "tcg,one-insn-per-tb=on"][..]
    } else {
        &["-singlestep"]
    };
    let log = output(
        Command::new("timeout")
            .args(["20", "qemu-system-arm", "-machine", chip.machine, "-display", "none", "-semihosting"])
            .args(one_at_a_time)
            .args(["-d", "exec,nochain", "-D", "/dev/stdout", "-kernel"])
            .arg(elf),
    );
    let address = |line: &str| u64::from_str_radix(line.strip_prefix("Trace")?.split('/').nth(1)?, 16).ok();
    log.lines().filter_map(address).collect()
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
    let (mut call_began, mut masked_at) = (None, None);
    for (count, address) in (0..).zip(addresses(chip, elf)) {
        match opcode(address) {
            SEV => match call_began.take() {
                Some(began) => refused.push(count - began),
                None => call_began = Some(count),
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
        admit: median(admitted),
        refuse: median(refused),
        section,
    }
}
