retention: 3650d
tables:
  stats:
    columns: {day: date, account: text, campaign: int, cost: decimal(2)}
    account: account
    time: day
    load: append
  campaigns: {columns: {account: text, id: int, name: text}, account: account, key: id, load: upsert, history: true}
  plays: {columns: {id: int, at: timestamp, value: int}, time: at, key: id, events: {horizon: 3650d}}
datasets:
  ads: {table: stats, joins: {campaigns: campaign}, dimensions: {name: campaigns.name}, metrics: {cost: sum(cost)}}
pipelines:
  nightly: {steps: [{name: sane, assert: SELECT * FROM stats WHERE cost < 0}]}
streams:
  score: {from: plays, trigger: {early: {count: 1}}, metrics: {total: sum(value)}, to: [{table: score}]}
