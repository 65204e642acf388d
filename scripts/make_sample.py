"""Writes the example's sample: made-up trips, with the drift and the dirt of the TLC's real files."""

import random
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

MONTHS = ("2023-01", "2023-02", "2023-03", "2025-01")
TRIPS = 400
ZONES = 12


def trips(service: str, month: str, count: int = TRIPS) -> pa.Table:
    chance = random.Random(f"{service} {month}")
    start = datetime.fromisoformat(f"{month}-01")
    pickups = sorted(start + timedelta(seconds=chance.randrange(28 * 86400)) for _ in range(count))
    pickups[:2] = [datetime(2008, 12, 31, 23, 2), start - timedelta(minutes=4)]
    miles = [round(chance.lognormvariate(0.7, 0.8), 2) for _ in pickups]
    fares = [round(3 + 3.5 * distance, 1) for distance in miles]
    for refund in chance.sample(range(2, count), count // 100):
        fares[refund] *= -1
    tips = [round(max(fare, 0) * chance.choice([0, 0.15, 0.2]), 2) for fare in fares]

    def choices(values: list[int | None], kind: pa.DataType) -> pa.Array:
        return pa.array(chance.choices(values, k=count), kind)

    early = month < "2023-02"
    ids, counts = (pa.int64(), pa.float64()) if early else (pa.int32(), pa.int64())
    prefix = "tpep" if service == "yellow" else "lpep"
    columns = {
        "VendorID": choices([1, 2], ids),
        f"{prefix}_pickup_datetime": pickups,
        f"{prefix}_dropoff_datetime": [
            pickup + timedelta(seconds=round(120 + 240 * distance))
            for pickup, distance in zip(pickups, miles, strict=True)
        ],
        "passenger_count": choices([1, 1, 1, 2, 3, None], counts),
        "trip_distance": miles,
        "PULocationID": choices(list(range(1, ZONES + 1)), ids),
        "DOLocationID": choices(list(range(1, ZONES + 1)), ids),
        "payment_type": choices([1, 2], counts if service == "green" else pa.int64()),
        "fare_amount": fares,
        "tip_amount": tips,
        "total_amount": [round(fare + tip, 2) for fare, tip in zip(fares, tips, strict=True)],
    }
    if service == "yellow":
        columns["airport_fee" if early else "Airport_fee"] = chance.choices([0.0, 1.25], k=count)
    else:
        columns["ehail_fee"] = pa.nulls(count, pa.null() if early else pa.float64())
    if month >= "2025-01":
        columns["cbd_congestion_fee"] = chance.choices([0.0, 0.75], k=count)
    return pa.table(columns)


def zones() -> str:
    boroughs = ("Manhattan", "Brooklyn", "Queens")
    rows = [f'{n},"{boroughs[n % 3]}","Made-up Zone {n}","Boro Zone"' for n in range(1, ZONES)]
    header = '"LocationID","Borough","Zone","service_zone"'
    return "\n".join([header, *rows, f'{ZONES},"Unknown","NA","N/A"', ""])


def write(folder: Path) -> None:
    for part in ("trip-data", "misc"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    (folder / "misc" / "taxi_zone_lookup.csv").write_text(zones())
    for service in ("yellow", "green"):
        for month in MONTHS:
            file = folder / "trip-data" / f"{service}_tripdata_{month}.parquet"
            pq.write_table(trips(service, month), file, compression="zstd")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
