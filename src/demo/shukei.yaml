# The demo's project. Edit it freely: `shukei demo` makes it anew.
timezone: UTC
retention: 6h                       # of finished reports; the default is 7d

services:
  smtp: folder:mail                 # a real one is smtp://user:password@host:587
  mail_from: reports@example.com
  url: http://127.0.0.1:8080

accounts: {table: advertisers, parent: agency_id, email: contact}

tables:
  advertisers:
    columns: {account_id: int, name: text, agency_id: int, contact: text}
    account: account_id
    key: account_id
    load: upsert
  campaigns:
    columns: {account_id: int, campaign_id: int, name: text, objective: text}
    account: account_id
    key: campaign_id
    load: upsert
  ad_stats:
    columns:
      day: date
      account_id: int
      campaign_id: int
      device: text
      impressions: int
      clicks: int
      conversions: int
      cost: decimal(2)
      payout: decimal(2)
    account: account_id
    time: day
    load: replace_days

  live_clicks:                     # `demo --serve` sends it events
    columns: {id: text, at: timestamp, account_id: int}
    account: account_id
    time: at
    key: id

datasets:
  ads:
    table: ad_stats
    joins: {campaigns: campaign_id, advertisers: account_id}
    dimensions:
      advertiser: {sql: advertisers.name, label: {en: Advertiser, ja: 広告主}}
      campaign_id: {sql: campaign_id, label: {en: Campaign ID, ja: キャンペーンID}}
      campaign: {sql: campaigns.name, label: {en: Campaign, ja: キャンペーン名}}
      objective: {sql: campaigns.objective, label: {en: Objective, ja: 目的}}
      device: {sql: device, label: {en: Device, ja: デバイス}}
    metrics:
      impressions: {sql: sum(impressions), label: {en: Impressions, ja: 表示回数}}
      clicks: {sql: sum(clicks), label: {en: Clicks, ja: クリック数}}
      conversions: {sql: sum(conversions), label: {en: Conversions, ja: コンバージョン数}}
      cost: {sql: sum(cost), label: {en: Cost, ja: 費用}}
      ctr: {sql: 100 * sum(clicks) / sum(impressions), decimals: 2, label: {en: CTR (%), ja: クリック率 (%)}}
      cpc: {sql: sum(cost) / sum(clicks), decimals: 2, label: {en: CPC, ja: 平均クリック単価}}
      cpa: {sql: sum(cost) / sum(conversions), decimals: 2, label: {en: CPA, ja: コンバージョン単価}}
      margin: {sql: sum(cost - payout), internal: true}   # customers never see it

pipelines:
  nightly:
    trigger: {cron: "0 3 * * *"}
    steps:
      - name: arrived
        assert:
          query: SELECT count(*) AS rows_that_day FROM ad_stats WHERE day = {{ date }} HAVING count(*) = 0
          message: the day's figures have not arrived
      - name: totals
        sql:
          into: daily_totals
          query: >
            SELECT day, device, sum(clicks) AS clicks, sum(cost) AS cost
            FROM ad_stats WHERE day = {{ date }} GROUP BY day, device
      - name: done
        close: daily_totals

streams:
  busiest_accounts:
    from: live_clicks
    by: [account_id]
    window: {fixed: 5s}
    watermark: {delay: 1s}
    metrics: {clicks: count(*)}
    top: {count: 5, by: clicks}
    to: [{table: busiest_accounts}]
