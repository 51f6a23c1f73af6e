//! It must cost just what `written_guard` does.

#![no_std]
#![no_main]

include!(concat!(env!("OUT_DIR"), "/three_policies.rs"));

weir_chip_tests::probe!(guard SENSOR);
