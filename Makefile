# `make test` runs every check, and installs what it needs. `cargo test` needs Rust alone.

CROSS := tests/setup/targets.sh
WORKSPACES := . tests/bare

.PHONY: test lint test-host test-cross bench schema

test: lint test-host test-cross

lint:
	cargo fmt --version && cargo clippy --version || rustup component add rustfmt clippy
	for workspace in $(WORKSPACES); do (cd $$workspace && cargo fmt --all --check) || exit; done
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
	$(CROSS) cargo clippy --locked --manifest-path tests/bare/Cargo.toml --target-dir target --target thumbv6m-none-eabi -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps --all-features -p weir-core -p weir-rules

test-host:
	cargo test --locked

test-cross:
	$(CROSS) tests/bare/link.sh
	$(CROSS) tests/size/check.sh

bench:
	cargo run --locked --profile bench -p weir-bench
	$(CROSS) tests/size/check.sh

schema:
	cargo run -q -p weir-cli -- schema > docs/rules.schema.json
