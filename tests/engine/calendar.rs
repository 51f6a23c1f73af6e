//! Windows that follow the calendar. The clock is Unix time.

use super::saved::saved;
use super::*;

const HOUR: u64 = 3_600_000;
const DAY: u64 = 24 * HOUR;
/// Midnight, UTC, at the start of Tuesday 1 February 2028. That is a leap year.
const FEBRUARY: u64 = 1_832_976_000_000;

fn quota(rate: &str, offset: Option<&str>) -> Value {
    api(json!({ "limits": [{ "algorithm": "fixed_window", "rate": rate, "utc_offset": offset }] }))
}

on_both_stores! {
    fn a_window_ends_when_the_calendar_says(start) {
        for (rate, offset, now, end) in [
            ("2/month", None, FEBRUARY, FEBRUARY + 29 * DAY),
            ("2/month", None, FEBRUARY - 1, FEBRUARY),
            ("2/month", None, FEBRUARY + 29 * DAY, FEBRUARY + 60 * DAY),
            ("2/month", Some("+08:00"), FEBRUARY - 8 * HOUR, FEBRUARY + 29 * DAY - 8 * HOUR),
            ("2/month", Some("-05:30"), FEBRUARY, FEBRUARY + 11 * HOUR / 2),
            ("2/month", Some("-05:00"), 1, 5 * HOUR),
            ("2/week", None, FEBRUARY, FEBRUARY + 6 * DAY),
            ("2/week", Some("-08:00"), FEBRUARY - DAY, FEBRUARY - 16 * HOUR),
            ("2/7d", None, FEBRUARY, FEBRUARY + 2 * DAY),
            ("2/d", Some("+08:00"), FEBRUARY, FEBRUARY + 16 * HOUR),
            ("2/h", Some("+05:45"), FEBRUARY, FEBRUARY + HOUR / 4),
        ] {
            let mut weir = start(quota(rate, offset));
            assert_eq!(weir.admitted(now, Call::new(), 5), 2);
            assert_eq!(weir.refusal(now, Call::new()), (Reason::RateLimited, Some(ms(end - now))), "{rate} {offset:?}");
            assert_eq!([end - 1, end].map(|millis| weir.admitted(millis, Call::new(), 5)), [0, 2], "{rate} {offset:?}");
        }
    }

    fn a_month_keeps_its_spending_over_a_reload_and_takes_no_refund_from_the_last(start) {
        let mut weir = start(quota("5/month", None));
        let mut january = weir.ticket(FEBRUARY - 1, Call::new());
        assert_eq!(weir.admitted(FEBRUARY, Call::new(), 3), 3);
        weir.refund(at(FEBRUARY), &mut january);
        weir.reload(FEBRUARY + 28 * DAY + HOUR, quota("9/month", Some("+01:00")));
        assert_eq!(weir.admitted(FEBRUARY + 28 * DAY + HOUR, Call::new(), 50), 6);
    }

    fn a_daily_plan_and_a_monthly_one_share_a_limit(start) {
        let limit = json!({ "algorithm": "fixed_window", "rate": "2/d", "key": "key", "tiers": { "pro": { "rate": "9/month" } } });
        let (mut weir, call) = (start(api(json!({ "limits": [limit] }))), Call::new().key("a"));
        assert_eq!([call, call.tier("pro")].map(|call| weir.admitted(FEBRUARY, call, 50)), [2, 7]);
        assert_eq!(weir.usage(at(FEBRUARY + DAY), &call, 0).unwrap().reset_after(), ms(28 * DAY));
        assert_eq!(weir.refusal(FEBRUARY + 2 * DAY, call.tier("pro")), (Reason::RateLimited, Some(ms(27 * DAY))));
    }
}

#[test]
fn a_month_outlasts_a_restart_on_another_clock() {
    let limit = json!({ "algorithm": "fixed_window", "rate": "2/month", "key": "key", "tiers": { "pro": { "rate": "9/month" } } });
    let (rules, call) = (rules(&api(json!({ "limits": [limit] }))), Call::new().key("a").tier("pro"));
    let mut before = rules.engine(&Host::new(1).clock_zero_at(ms(FEBRUARY + DAY)));
    before.admit(at(DAY), &call.cost(9)).map(drop).unwrap();

    let mut after = rules.engine(&Host::new(2).clock_zero_at(ms(FEBRUARY + 20 * DAY)));
    after.restore(at(0), ms(18 * DAY), &saved(&before, DAY)).unwrap();
    assert_eq!(after.admit(at(5 * DAY), &call).map(drop).unwrap_err().retry_after(), Some(ms(4 * DAY)));
}
