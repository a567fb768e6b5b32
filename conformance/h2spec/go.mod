// h2spec pins none of its libraries, and their newest versions need a newer Go than Debian 12 has.
module forecourt/h2spec

go 1.19

require (
	github.com/summerwind/h2spec v2.2.1+incompatible
	github.com/fatih/color v1.15.0
	github.com/spf13/cobra v1.7.0
	golang.org/x/net v0.17.0
)
