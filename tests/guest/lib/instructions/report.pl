# report.pl DIRECTORY ROW...: prints the tables from the files that count.sh wrote.
use strict;
use warnings;
use JSON::PP;

my ($directory, @rows) = @ARGV;
my @servers = qw(nfs4d knfsd);
my (%machine, %without_client, @notes);

sub slurp {
    open(my $file, '<', "$directory/$_[0]") or return;
    local $/;
    return <$file>;
}

sub operations_sent {
    my $statistics = slurp("opentest.$_[0].mountstats");
    my @sent;
    push @sent, "$1=$2" while $statistics =~ /^\s*([A-Z_]+): ([1-9]\d*) /mg;
    return "@sent";
}

sub read_opentest {
    my ($server, $result) = @_;
    $machine{'opentest'}{$server} = $result->{run}[0] / $result->{creates};
    $machine{'opentest+unmount'}{$server} = $result->{with_unmount}[0] / $result->{creates};
    push @notes, "opentest on $server: $result->{run}[1] RPCs, $result->{with_unmount}[1] with the unmount",
        '  from the mount to the end of opentest: ' . operations_sent($server);
}

sub read_wire_row {
    my ($row, $server, $result) = @_;
    my $figures = $result->{servers}[0];
    my ($rest, $client) = map { $figures->{$_} * 1000 * $result->{requests_per_operation} }
        qw(cpu_us_per_request client_cpu_us_per_request);
    $machine{$row}{$server} = $rest + $client;
    $without_client{$row}{$server} = $rest;
    push @notes, "$row on $server: $figures->{delegations} of $figures->{opens} OPENs were granted a delegation"
        if $figures->{delegations} || $row =~ /delegated/;
}

# Each server's count, and how many times as fast nfs4d is.
sub cells {
    my ($own, $peer) = @{$_[0] // {}}{@servers};
    return (map({ defined ? sprintf('%.0f', $_) : '-' } $own, $peer), $own && $peer ? sprintf('%.2f', $peer / $own) : '-');
}

for my $row (@rows) {
    for my $server (@servers) {
        my $result = decode_json(slurp("$row.$server.json") // next);
        $row eq 'opentest' ? read_opentest($server, $result) : read_wire_row($row, $server, $result->[0]);
    }
}

my $line = "%-19s %9s %9s %6s   %9s %9s %6s\n";
printf "%-19s %26s   %26s\n", 'Instructions', 'whole guest', 'without the wire client';
printf $line, 'per operation', (@servers, 'ratio') x 2;
for my $row (map { $_ eq 'opentest' ? ($_, "$_+unmount") : $_ } @rows) {
    printf $line, $row, cells($machine{$row}), cells($without_client{$row});
}
print "$_\n" for @notes;
