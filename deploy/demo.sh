#!/bin/sh
# What each container of the demo runs. A shared folder stands in for sending cards by hand.
set -eu
name=$1
cards=/srv/cards
data=$COLONNADE_HOME/demo

introduce() {
    [ -f "$COLONNADE_HOME/config.toml" ] || colonnade init --name "$name" "$@"
    cp "$COLONNADE_HOME/$name.card" "$cards/$name.part"
    mv "$cards/$name.part" "$cards/$name.card"
}

pin() {
    for partner; do
        until [ -f "$cards/$partner.card" ]; do sleep 0.2; done
        colonnade trust "$cards/$partner.card"
    done
}

# The made-up customers are the same wherever they are made. Each holder keeps only its own columns.
register() {
    colonnade demo --write /tmp/demo
    mkdir -p "$data"
    mv "/tmp/demo/$name.csv" "$data"
    rm -r /tmp/demo
    dataset=$1
    shift
    colonnade dataset add "$dataset" "$data/$name.csv" --replace "$@"
}

case $name in
arbiter)
    introduce --role arbiter --address arbiter:7400
    pin bank telco
    exec colonnade serve
    ;;
bank)
    introduce --role business --address bank:7400
    register customers --label churned
    pin arbiter telco
    # The analyst starts once this node is healthy. A running node takes up a new pin at once.
    pin analyst &
    exec colonnade serve
    ;;
telco)
    introduce --role participant
    # k-medoids needs this consent. The other two jobs ask for what `--allow` alone gives.
    register usage --allow bank --consent exact
    pin arbiter bank
    exec colonnade serve
    ;;
analyst)
    introduce --role client
    pin bank
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        if colonnade doctor >/dev/null 2>&1; then break; fi
        sleep 1
    done
    set -- bank:customers telco:usage --label churned --connect bank:7400
    colonnade kmeans "$@" -k 4 --privacy noisy --seed 0 --out "$COLONNADE_HOME/kmeans.csv"
    colonnade kmedoids "$@" -k 4 --init k-means++ --n-init 3 --seed 0 --out "$COLONNADE_HOME/kmedoids.csv"
    colonnade knn "$@" -k 15 --privacy noisy --holdout 0.2 --seed 0 --out "$COLONNADE_HOME/knn.csv"
    ;;
esac
