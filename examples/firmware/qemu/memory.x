/* The micro:bit's memory, which the MPS2 has too. Its last kilobyte of RAM is left for what outlives a reset. */
MEMORY {
  FLASH : ORIGIN = 0x00000000, LENGTH = 256K
  RAM : ORIGIN = 0x20000000, LENGTH = 15K
}
