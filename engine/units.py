"""Units. A month is 30 days and a year 365; GB is 10^9 bytes and GiB 2^30."""

MINUTE_S = 60
HOUR_S = 3600
DAY_S = 24 * HOUR_S
WEEK_S = 7 * DAY_S
MONTH_S = 30 * DAY_S
YEAR_S = 365 * DAY_S

GB = 1e9
GIB = 2**30
TERA = 1e12
