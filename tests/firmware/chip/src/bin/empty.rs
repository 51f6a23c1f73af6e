//! What every probe spends on the harness and on reading the time, which is taken off its figures.

#![no_std]
#![no_main]

weir_chip_tests::probe!(static mut () = (); |_, _| true);
