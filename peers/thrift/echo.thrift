// The service of apps/src/bin/bench/calls.rs.
service Echo {
  i64 echo(1: i64 word),
  binary get(1: i64 key),
  binary multi_get(1: list<i64> keys),
  oneway void put(1: i64 key, 2: binary value),
}
