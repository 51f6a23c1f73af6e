//! The radio example's three bands and daily budget.

#![no_std]
#![no_main]

include!(concat!(env!("OUT_DIR"), "/radio.rs"));

weir_chip_tests::probe!(snapshot State = state());
