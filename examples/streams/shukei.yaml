tables:
  clicks:
    columns: {id: text, at: timestamp, ad: text, source: text}
    time: at
    key: id # a click that is sent twice counts once

streams:
  # 1. An ad gets four times its usual clicks in a minute.
  last_minute:
    from: clicks
    by: [ad]
    window: {fixed: 1m}
    metrics: {clicks_1m: count(*)}

  last_ten_minutes:
    from: clicks
    by: [ad]
    window: {sliding: 10m, every: 1m}
    metrics:
      clicks_10m: count(*)
      minutes: count(DISTINCT date_trunc('minute', at))

  # A pane happens at the last moment of its window, so each minute here gets
  # the two panes that end with it.
  spikes:
    from: [last_minute, last_ten_minutes]
    by: [ad]
    window: {fixed: 1m}
    metrics:
      clicks: sum(clicks_1m)
      usual: # over the earlier minutes in which the ad had clicks
        sql: (sum(clicks_10m) - sum(clicks_1m)) / (sum(minutes) - 1)
        decimals: 1
    having: clicks >= 20 AND clicks >= 4 * usual
    to: [{table: spikes}, {topic: spikes}]

  # 2. A source clicks 20 times with no pause of 30 seconds.
  abusive_sources:
    from: clicks
    by: [source]
    window: {session: 30s}
    trigger: {early: {count: 20}} # tell of it while it goes on
    mode: retracting # and take that back when the session has grown
    metrics:
      clicks: count(*)
      ads: count(DISTINCT ad)
    having: clicks >= 20
    to: [{table: abusive_sources}, {topic: abusive_sources}]

  # 3. The ten most clicked ads of the last five minutes, every minute.
  top_ads:
    from: clicks
    by: [ad]
    window: {sliding: 5m, every: 1m}
    metrics: {clicks: count(*)}
    top: {count: 10, by: clicks}
    to: [{table: top_ads}, {topic: top_ads}]
