# `make test` runs every check, and installs what it needs. `cargo test` needs Rust alone.

CROSS := $(CURDIR)/tests/setup/targets.sh
EMULATOR := $(CROSS) $(CURDIR)/tests/setup/tools.sh qemu defmt-print --
FIRMWARE := tests/bare tests/firmware/chip examples/firmware/qemu examples/firmware/rp2040
M0 := thumbv6m-none-eabi
M4 := thumbv7em-none-eabihf

.PHONY: test lint test-host test-cross test-firmware bench budget schema run-firmware run-storm run-radio

test: lint test-host test-cross test-firmware

lint:
	cargo fmt --version && cargo clippy --version || rustup component add rustfmt clippy
	for workspace in . $(FIRMWARE); do (cd $$workspace && cargo fmt --all --check) || exit; done
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
	for workspace in $(FIRMWARE); do \
	  $(CROSS) cargo clippy --locked --manifest-path $$workspace/Cargo.toml --target-dir target --target $(M0) -- -D warnings || exit; \
	done
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps --all-features -p weir-core -p weir-embedded -p weir-rules

test-host:
	cargo test --locked

test-cross:
	$(CROSS) tests/bare/link.sh
	$(CROSS) tests/size/check.sh

test-firmware:
	$(EMULATOR) cargo test --locked -p weir-firmware-tests
	$(EMULATOR) cargo run -q --locked -p weir-firmware-tests
	cd examples/firmware/rp2040 && $(CROSS) cargo build --locked --release --target-dir $(CURDIR)/target

bench:
	cargo run --locked --profile bench -p weir-bench
	$(EMULATOR) cargo run -q --locked -p weir-firmware-tests
	$(CROSS) tests/size/check.sh

budget:
	$(EMULATOR) cargo run -q --locked -p weir-firmware-tests -- --record

schema:
	cargo run -q -p weir-cli -- schema > docs/rules.schema.json

run-firmware:
	cd examples/firmware/qemu && $(EMULATOR) cargo run -q --locked --release --target $(M4) --bin sensor

run-storm run-radio: run-%:
	cd examples/firmware/qemu && $(EMULATOR) cargo run -q --locked --release --target $(M0) --bin $*
