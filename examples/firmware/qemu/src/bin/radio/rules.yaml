# A frame costs its airtime in milliseconds. A sliding log holds in any hour, where a token bucket would allow its
# burst on top of the hour's refill.
limits:
  daily: { algorithm: fixed_window, rate: 200000/d } # What the battery can afford, over all bands.
resources:
  band_a: { limits: [{ algorithm: sliding_log, rate: 36000/h, entries: 6 }, daily] } # 1%
  band_b: { limits: [{ algorithm: sliding_log, rate: 36000/h, entries: 6 }, daily] } # 1%
  band_c: { limits: [{ algorithm: sliding_log, rate: 3600/h, entries: 6 }, daily] } # 0.1%
