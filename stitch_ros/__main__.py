from stitch_ros.cli import main

main()
